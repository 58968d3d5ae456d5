import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { describe, test } from 'node:test';
import { findHeader } from '../../lib/csv/header.ts';
import { readRows } from '../../lib/csv/read.ts';
import { CLI, node } from '../support/commands.ts';
import { line, STORES, serviceFor, shop } from '../support/stock.ts';
import { lab, sql, times, until, urls } from '../support/world.ts';

const services = await Promise.all(STORES.map((store) => serviceFor({ store })));

function fileOf(contents) {
  const path = lab.path('stock.csv');
  writeFileSync(path, contents);
  return path;
}

async function parsed(contents, told = {}) {
  const path = fileOf(contents);
  const rows = await Array.fromAsync(readRows(path, await findHeader(path, told)));
  return rows.map(({ row, line: at, problem }) => row ?? `line ${at}: ${problem}`);
}

test('files as people save them read the same as a clean one', async () => {
  const clean = 'sku,available\n007,5\ncafé,10\n';
  const variants = [
    clean.replaceAll(',', ';'),
    clean.replaceAll(',', '\t'),
    `\uFEFF${clean.replaceAll('\n', '\r\n')}`,
    clean.replaceAll('\n', '\r'),
    Buffer.from(`\uFEFF${clean.replaceAll(',', '\t').replaceAll('\n', '\r\n')}`, 'utf16le'),
    ' SKU , Available \n 007 , 5 \n"café","10"',
    'Name;AVAILABLE;Sku;\n12" pan, red;5;007;\n"a\nb";10,00;café;\n',
    'Stock, March "final"\n\nsku,available\n\n007,5.0\n,\ncafé,10\n,,\n',
    'sku,available\n007,5.0000\ncafé,10.000000',
    'Variant SKU,Quantity\n007,5\ncafé,10',
    'Handle,SKU,Location,Available (not editable)\nx,007,Shop,5\ny,café,Shop,10',
    'sku,qty,available\n007,1,5\ncafé,1,10',
    `sep=;\n${clean.replaceAll(',', ';')}`,
  ];
  for (const variant of [clean, ...variants]) {
    assert.deepEqual(
      await parsed(variant),
      [
        { sku: '007', available: 5 },
        { sku: 'café', available: 10 },
      ],
      String(variant),
    );
  }
});

test('what is ambiguous or damaged is named with its line', async () => {
  const cases = [
    ['a,"1,000"', /line 2: available "1,000" must be a whole number/],
    ['a,1.000', /line 2: available "1.000"/],
    ['a,1,000', /line 2: has 3 cells/],
    ['a,-1', /line 2: available/],
    ['a', /line 2: available ""/],
    [',5', /line 2: sku "" must not be empty/],
    ['4.00638E+12,5', /line 2: sku .* rounded/],
    ['#N/A,5', /line 2: sku .* spreadsheet's error/],
    ['Total,5', /line 2: sku .* totals row/],
    ['café,5', /line 2: sku .* not UTF-8/],
  ];
  for (const [row, message] of cases)
    assert.match((await parsed(Buffer.from(`sku,available\n${row}\n`, 'latin1')))[0], message);
  assert.match(
    (await parsed('sku,available,Sale Starts At\na,1,01/02/2027 09:00'))[0],
    /line 2: saleStartsAt .* with a zone/,
  );
  await assert.rejects(parsed('sku,available\na,1\n"b,2\n'), /line 3: Quote Not Closed/);
  await assert.rejects(parsed('sku,available,Available\na,1,2'), /appears twice/);
  for (const contents of ['', 'item,count\na,1', 'PK\x03\x04'])
    await assert.rejects(parsed(contents), /No header/);
  assert.match((await parsed('sku,available\ncap\u200B,5'))[0], /line 2: sku .* invisible/);
  assert.match(
    (await parsed('sku\tname\tavailable\na\t"Big mug\t1\nb\tplate\t2\nc\tbowl 6"\t3'))[0],
    /line 4: .* stray quote/,
  );
  await assert.rejects(parsed('sku,name,available\na,"Big" mug,1'), /line 2: Invalid Closing Quote/);
  assert.match(
    (await parsed('sku,name,available\r\na,"x\r\ny\r\nz",1\r\nb,,many\r\n'))[1],
    /^line 5: available/,
  );
});

test('a heading that could mean more than one thing is asked about, and can be named or ignored', async () => {
  const file = 'sku,qty,stock,limit,saleStart\ncap,3,50,1,2030-01-01T00:00:00Z';
  await assert.rejects(parsed(file), /"sku", "qty", "stock".* --column available=HEADING/);
  const column = { available: 'stock' };
  await assert.rejects(
    parsed(file, { column }),
    /"limit" looks like a setting.*\n.*--column saleStartsAt="saleStart"/,
  );
  await assert.rejects(parsed(file, { column: { ...column, paused: 'off' } }), /no column "off"/);
  assert.deepEqual(
    await parsed(file, { column: { ...column, limitPerCustomer: 'limit' }, ignore: ['saleStart'] }),
    [{ sku: 'cap', available: 50, limitPerCustomer: 1 }],
  );
});

for (const [index, store] of STORES.entries()) {
  const env = { ...urls, STOCKLOCK_STORE: store };

  async function shopWithCli(stock) {
    const made = await shop([services[index]], stock);
    const cli = (args, input) =>
      node(CLI, [...args.split(' '), '--inventory', made.inventory], { env, input });
    return { ...made, cli, exported: async () => (await cli('export')).stdout };
  }

  describe(store, () => {
    test('export then import round-trips, and no exported cell is a formula', async () => {
      const skus = [
        '007',
        '=1+1',
        "'=1+1",
        '+x',
        '-x',
        '@x',
        ' =x',
        "'plain",
        ' padded ',
        'a,b;c',
        '"q"',
        '😀',
        '1E+5',
        'Total',
        '#N/A',
        'joined\u200D',
      ];
      const source = await shopWithCli(Object.fromEntries(skus.map((sku, count) => [sku, count])));
      const settings = { limitPerCustomer: 2, saleStartsAt: 1e12, saleEndsAt: 2e12, paused: true };
      await source.submit('configureItem', { sku: '007', ...settings });
      const csv = await source.exported();
      assert.doesNotMatch(csv, /^"?\s*[=+\-@]/m);

      const copy = await shopWithCli({});
      assert.match((await copy.cli('import -', csv)).stderr, /no item .* a version.*--ignore version/);
      assert.match((await copy.cli('import - --ignore version', csv)).stdout, /16 created/);
      assert.equal(await copy.exported(), csv.replace('007,0,0,0,2', '007,0,0,0,1'));
      assert.match((await source.cli('import -', csv)).stdout, /0 created, 0 updated, 16 unchanged/);
    });

    test('a dry run shows the changes, and neither it nor a file with a bad row changes anything', async () => {
      const { cli, exported } = await shopWithCli({ old: 1 });
      const before = await exported();
      const { stdout } = await cli('import - --dry-run', 'sku,available,paused\nold,5,yes\nnew,2,\n');
      assert.match(
        stdout,
        /^update "old": available 1 -> 5, paused false -> true\ncreate "new": available 2\nDry run: 1 created, 1 updated/,
      );
      const { code, stderr } = await cli(
        'import -',
        `sku,available\n${times(1200, (n) => `s${n},1\n`).join('')}s7,2\nx,many\n`,
      );
      assert.equal(code, 2);
      assert.match(
        stderr,
        /line 1202: sku "s7" is also on line 9\nline 1203: available "many".*\n2 bad rows; nothing was imported/,
      );
      assert.equal(await exported(), before);
    });

    test('--skip-invalid imports the good rows and lists the others', async () => {
      const { cli, exported } = await shopWithCli({});
      const csv = 'Code,available,sold\ncap,3,0\n,0,0\nmug,-1,0\nhat,1,0\nhat,2,0\nbag,4,7\n';
      const { code, stdout, stderr } = await cli('import - --skip-invalid --column sku=Code', csv);
      assert.deepEqual(
        [code, stdout],
        [0, 'Imported: 1 created, 0 updated, 0 unchanged, 5 bad rows skipped.\n'],
      );
      assert.match(stderr, /line 3: .*\nline 4: .*\nline 6: .* also on line 5\nline 7: .* held or sold/);
      assert.match(await exported(), /takes\ncap,3,[^\n]*\n$/);
    });

    test('an import does not erase sales made since the export', async () => {
      const { cli, exported, order, counts } = await shopWithCli({ hot: 10, quiet: 10 });
      const edited = (await exported()).replaceAll(',10,', ',50,');
      await order([line('hot')]);
      for (const csv of [edited, 'sku,available\nhot,50\nquiet,50']) {
        const { code, stderr } = await cli('import -', csv);
        assert.deepEqual([code, (await counts('quiet')).available], [1, 10]);
        assert.match(stderr, /line 2: "hot" has (changed|sales)/);
      }
      assert.match((await cli('import - --skip-conflicts', edited)).stdout, /1 updated.*1 skipped/);
      assert.deepEqual([(await counts('hot')).available, (await counts('quiet')).available], [9, 50]);
    });

    test('an import that was killed can be run again, and keeps the sales made in between', async () => {
      const { cli, inventory, order, counts } = await shopWithCli({});
      const file = fileOf(`sku,available\n${times(20_000, (n) => `s${n},5\n`).join('')}`);
      const child = spawn(process.execPath, [CLI, 'import', file, '-i', inventory], {
        env: { ...env, TMPDIR: lab.folder },
      });
      const exited = once(child, 'exit');
      await until(async () => (await services[index].stock.store.items(inventory, '', 1)).length > 0);
      child.kill('SIGKILL');
      await exited;
      await order([line('s0')]);
      assert.match((await cli(`import ${file}`)).stdout, / 1 left alone/);
      assert.equal((await counts('s0')).available, 4);
      assert.deepEqual(await cli('audit'), {
        code: 0,
        stderr: '',
        stdout: 'Audited 20,000 items, 1 order, 20,001 ledger entries: no drift.\n',
      });
    });
  });
}

test('audit names a drift and exits with 1', async () => {
  const { inventory } = await shop([services[0]], { mask: 5 });
  await sql.query('UPDATE stocklock_items SET available = 6 WHERE inventory = ?', [inventory]);
  const { code, stdout } = await node(CLI, ['audit', '-i', inventory], { env: urls });
  assert.deepEqual([code, stdout.split('\n')[0]], [1, '"mask": available is 6, but the ledger adds up to 5']);
});

test('the same file again does not pause a sale that was opened since, and an unknown column is named', async () => {
  const { inventory, submit } = await shop([services[0]], {});
  const run = () =>
    node(CLI, ['import', '-', '-i', inventory], {
      env: urls,
      input: 'sku,available,paused,price\nmask,5,true,1',
    });
  assert.equal((await run()).stderr, 'Ignoring the columns ["price"].\n');
  await submit('configureItem', { sku: 'mask', paused: false });
  assert.match((await run()).stdout, /0 updated.* 1 left alone/);
});

test('an export replaces a file whole, but not with an empty inventory, and names a path that it cannot write', async () => {
  const { inventory } = await shop([services[0]], { mask: 5 });
  const file = fileOf('old');
  const exportTo = async (path, name) => (await node(CLI, ['export', path, '-i', name], { env: urls })).code;
  assert.deepEqual(
    [
      await exportTo(file, inventory),
      await exportTo(file, 'typo'),
      await exportTo(`${file}/x.csv`, inventory),
    ],
    [0, 2, 2],
  );
  assert.match(readFileSync(file, 'utf8'), /^mask,5,/m);
});
