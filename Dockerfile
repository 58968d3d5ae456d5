FROM node:24-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
# TypeScript is also an optional peer of a dependency, so leaving out the development packages would keep it.
RUN npm run build && npm prune --omit=dev --omit=optional --ignore-scripts

FROM node:24-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist/lib dist/lib
COPY --from=build /app/dist/functions dist/functions
# A number, so that Kubernetes can verify runAsNonRoot.
USER 1000
ENV NODE_ENV=production PORT=8080
EXPOSE 8080
ENTRYPOINT ["node", "dist/lib/cli/main.js"]
CMD ["serve"]
