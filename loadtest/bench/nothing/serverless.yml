# What serverless-offline costs by itself.
service: nothing
plugins: [serverless-offline]
provider: { name: aws, runtime: nodejs24.x }
custom:
  serverless-offline: { host: 127.0.0.1, useInProcess: true }
functions:
  deduct-stock:
    handler: handler.handler
    events:
      - httpApi: POST /deduct-stock
      - httpApi: GET /openapi.json
