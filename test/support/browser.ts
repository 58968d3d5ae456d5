import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome', 'google-chrome-stable'];
const executablePath = [
  ...process.env.PATH.split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name))),
  '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
].find(existsSync);

/** Why the tests that need a browser are skipped, if they are. */
export const noBrowser = !executablePath && 'there is no Chromium or Chrome on PATH';
if (noBrowser && process.env.REQUIRE_BROWSER) throw new Error(`REQUIRE_BROWSER is set, but ${noBrowser}`);

/** A headless browser that can reach only this machine. */
export const launchBrowser = () =>
  chromium.launch({ executablePath, args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'] });
