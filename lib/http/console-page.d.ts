/** What scripts/console-page.ts makes of lib/console. */
declare module '#console-page' {
  export const html: string;
  export const contentSecurityPolicy: string;
}
