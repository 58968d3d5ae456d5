import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { createClient } from '../../lib/http/client.ts';
import { stockUp } from '../../loadtest/books.ts';
import { KEYS } from '../../loadtest/client.ts';
import { launchBrowser, noBrowser } from '../support/browser.ts';
import { node } from '../support/commands.ts';
import { host } from '../support/http.ts';
import { lab, sql, times, unique, until, urls } from '../support/world.ts';

const { port, service, shop: stockedShop } = await host();
const url = `http://127.0.0.1:${port}`;
const clientOf = (inventory) => createClient({ url, key: KEYS.STOCKLOCK_ADMIN_KEY, inventory });
const cart = (sku, more) => ({ lines: [{ sku, quantity: 1 }], ...more });

test('the page needs no key, and its policy allows only its own script and style', async () => {
  const { headers, status } = await fetch(`${url}/console`);
  assert.deepEqual([status, headers.get('content-type')], [200, 'text/html; charset=utf-8']);
  assert.match(
    headers.get('content-security-policy'),
    /^default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+'; connect-src 'self';/,
  );
});

test('the load test sells out at a running service, and asks for the right key', async () => {
  const run = (key) =>
    node('loadtest/sale.ts', ['--url', url, '--buyers', '300'], { env: { STOCKLOCK_ADMIN_KEY: key } });
  const [right, wrong] = await Promise.all([run(KEYS.STOCKLOCK_ADMIN_KEY), run(KEYS.STOCKLOCK_CHECKOUT_KEY)]);
  assert.match(right.stdout, /sold +200\n +refused +100\n[\s\S]*Exact/);
  const inventory = new URL(right.stdout.match(/http\S+/)[0]).searchParams.get('inventory');
  assert.equal((await clientOf(inventory).getItem('mask')).sold, 200);
  assert.deepEqual([wrong.code, wrong.stderr], [2, `STOCKLOCK_ADMIN_KEY: must be the admin key of ${url}\n`]);
});

describe('in a browser', { skip: noBrowser }, async () => {
  const browser = await launchBrowser();
  after(() => browser.close());

  /** Every page fails its test if it breaks its policy, throws, or lets the key out. */
  async function open(t, inventory, { key = KEYS.STOCKLOCK_ADMIN_KEY, origin = url, width = 1200 } = {}) {
    const page = await browser.newPage({ viewport: { width, height: 800 } });
    const [faults, requests] = [[], []];
    page.on('pageerror', (error) => faults.push(error));
    page.on(
      'console',
      (message) => /Failed to load resource/.test(message.text()) || faults.push(message.text()),
    );
    page.on('request', (request) => requests.push(request.url()));
    t.after(async () => {
      const stored = await page.evaluate(() =>
        JSON.stringify([localStorage, sessionStorage, document.cookie, location.href]),
      );
      const strays = [
        ...requests.filter((each) => !each.startsWith(origin)),
        ...[stored, ...requests].filter((each) => each.includes(key)),
      ];
      await page.close();
      assert.deepEqual([faults, strays], [[], []]);
    });
    await page.goto(`${origin}/console?inventory=${inventory}`);
    const enter = async (text) => {
      await page.getByLabel('Admin key').fill(text);
      await page.keyboard.press('Enter');
    };
    await enter(key);
    const panel = (name) => page.getByRole('region', { name, exact: true });
    async function shows(place, pattern) {
      const text = async () => (await place.innerText()).replace(/\s+/g, ' ');
      await until(async () => pattern.test(await text())).catch(async () =>
        assert.match(await text(), pattern),
      );
    }
    return { page, enter, panel, shows, dialog: page.getByRole('dialog').last() };
  }

  test('it follows a sale under serverless-offline until the masks are sold out', async (t) => {
    const [inventory, offline] = [unique(), await lab.offline(urls)];
    const { panel, shows } = await open(t, inventory, { origin: `http://127.0.0.1:${offline.port}` });
    await shows(panel('Items'), /no items yet/);
    await shows(panel('Latest events'), /Nothing has happened/);
    const stock = clientOf(inventory);
    await stock.setItem('mask', { available: 200 });
    const hold = await stock.hold(cart('mask'));
    await Promise.allSettled(times(300, () => stock.deduct(cart('mask'))));
    await shows(panel('Items'), /mask Rest is held 0 1 199/);
    await stock.confirm(hold.id);
    await shows(panel('Items'), /mask Sold out 0 0 200/);
    await shows(panel('Orders a second'), /Peak [1-9][\d,]* All orders 200/);
    await shows(panel('Latest events'), /order confirmed 1 × mask/);
    await shows(panel('Health'), /Healthy/);
  });

  test('by keyboard on a phone, an operator finds an item, pauses it, adjusts it and finds an order', async (t) => {
    const [inventory, sku] = [unique(), `<img src=x onerror=alert(1)>/${'w'.repeat(200)}`];
    const stock = clientOf(inventory);
    await stockUp(
      service,
      inventory,
      times(3000, (n) => ({ sku: `0-${n}`, available: 1 })),
    );
    await stock.setItem(sku, { available: 20 });
    const orders = await Promise.all(times(12, () => stock.deduct(cart(sku, { customer: '<b>ann</b>' }))));
    const { page, panel, shows, dialog } = await open(t, inventory, { width: 360 });
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    await panel('Items').getByRole('button', { name: 'Next' }).press('Enter');
    await shows(panel('Items'), /Sold 0-102 /);
    await page.getByLabel('Find an item').fill('<img');
    await shows(panel('Items'), /Sold <img src=x\S* \S+ 8 0 12$/);
    assert.deepEqual(
      await page.evaluate(() => [document.documentElement.scrollWidth, document.images.length]),
      [360, 0],
    );

    await press('Tab', 'Enter');
    await shows(dialog, /Ledger.* sell /);
    await press('Tab', 'Enter');
    await shows(dialog, /Resume the sale/);
    await press('Tab', '5', 'Enter');
    await shows(dialog, /Available 13 .*Added 5.* adjust .* \+5/);
    await dialog.getByRole('button', { name: 'Older' }).press('Enter');
    await shows(dialog, / set .* \+20/);
    const { paused, available } = await stock.getItem(sku);
    assert.deepEqual([paused, available], [true, 13]);
    await press('Escape');

    await page.getByLabel('Find an order').fill('<b>ann</b>');
    await press('Enter');
    await shows(panel('Orders'), /(confirmed 1 × .*){10}Next/);
    await press('Tab', 'Tab', 'Enter');
    await shows(dialog, new RegExp(`${orders.map(({ id }) => id).sort()[0]} .*<b>ann</b>`));
  });

  test('a wrong key is refused, and the read-only key watches but cannot change stock', async (t) => {
    const inventory = unique();
    await clientOf(inventory).setItem('cap', { available: 1 });
    const { page, enter, panel, shows, dialog } = await open(t, inventory, {
      key: KEYS.STOCKLOCK_CHECKOUT_KEY,
    });
    await shows(page.getByRole('alert'), /neither the admin key nor/);
    await enter(KEYS.STOCKLOCK_READ_KEY);
    await panel('Items').getByRole('button', { name: 'cap' }).click();
    await dialog.getByRole('button', { name: 'Pause the sale' }).click();
    await shows(dialog, /This key may only read/);
  });

  test('an adjustment whose answer was lost is applied once when it is sent again', async (t) => {
    const inventory = unique();
    await clientOf(inventory).setItem('cap', { available: 1 });
    const { page, panel, shows, dialog } = await open(t, inventory);
    await panel('Items').getByRole('button', { name: 'cap' }).click();
    await page.route(/adjustments/, (route) => route.fetch().then(() => route.abort()));
    await dialog.getByLabel('Units').fill('5');
    await page.keyboard.press('Enter');
    await shows(dialog, /may have been applied/);
    await page.unroute(/adjustments/);
    await page.keyboard.press('Enter');
    await shows(dialog, /Added 5/);
    assert.equal((await clientOf(inventory).getItem('cap')).available, 6);
  });

  test("it shows the lock's holder and queue, and why sales fail", async (t) => {
    const shop = await stockedShop({ cap: 1 });
    const { panel, shows } = await open(t, shop.inventory);
    const lock = await shop.holdLock();
    const waiting = shop.call('POST /items/cap/adjustments', { delta: 1 });
    await shows(panel('Lock'), new RegExp(`process ${process.pid} Waiting 1`));
    await lock.release();
    await waiting;
    await shows(panel('Items'), /cap 2 0 0/);
    await sql.query('RENAME TABLE stocklock_items TO moved');
    await shows(panel('Health'), /Failing .*stocklock migrate/);
    await shows(panel('Items'), /may be out of date.* cap 2 0 0/);
    await sql.query('RENAME TABLE moved TO stocklock_items');
    await shows(panel('Health'), /Healthy/);
  });
});
