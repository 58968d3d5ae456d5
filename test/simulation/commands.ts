// Random valid input for every command that writes, aimed at the same few items, orders and customers.

const SKUS = ['a', 'b', 'c'];
const CUSTOMERS = ['ann', 'ann', 'bob', undefined];

/** `orderIds` are the orders that have been asked for so far, whether or not they came to be. */
export function inputMakers(random, orderIds, now) {
  const sku = () => random.pick(SKUS);
  const some = (make) => Array.from({ length: random.between(1, 2) }, make);
  const line = () => ({ sku: sku(), quantity: random.between(1, 2) });
  const lines = () => some(() => (random.oneIn(4) ? { anyOf: [sku(), sku()], quantity: 1 } : line()));
  const id = () => orderIds.at(-random.between(1, 3)) ?? 'none';
  const soon = () => (random.oneIn(3) ? null : now() + random.between(-500, 2000));
  const version = () => random.pick([undefined, random.between(0, 8)]);
  const settings = [
    () => ({ limitPerCustomer: random.pick([null, 1, 2, 3]) }),
    () => ({ limitPerCustomer: 2 }),
    () => ({ saleStartsAt: soon() }),
    () => ({ saleEndsAt: soon() }),
    () => ({ paused: random.oneIn(3) }),
    () => ({ unlimited: random.oneIn(2) }),
    () => ({ takes: random.oneIn(4) ? [] : [line()] }),
    () => ({ takes: [line()] }),
  ];
  return {
    deduct: [3, () => ({ lines: lines(), customer: random.pick(CUSTOMERS) })],
    hold: [4, () => ({ lines: lines(), customer: random.pick(CUSTOMERS), ttlSeconds: random.between(1, 2) })],
    amend: [
      3,
      () => ({ id: id(), ...random.pick([{ lines: lines() }, { lines: lines() }, { ttlSeconds: 2 }]) }),
    ],
    confirm: [4, () => ({ id: id(), ifExpired: random.pick([undefined, 'reacquire']) })],
    cancel: [2, () => ({ id: id(), from: random.pick([undefined, undefined, 'held', 'confirmed']) })],
    returnLines: [4, () => ({ id: id(), lines: [{ sku: sku(), quantity: 1 }], restock: !random.oneIn(4) })],
    countItem: [1, () => ({ sku: sku(), onHand: random.between(0, 5) })],
    setItem: [1, () => ({ sku: sku(), available: random.between(0, 6), expectedVersion: version() })],
    deleteItem: [1, () => ({ sku: sku() })],
    adjustItem: [1, () => ({ sku: sku(), delta: random.between(-4, 5) })],
    configureItem: [4, () => ({ sku: sku(), ...random.pick(settings)() })],
    importRows: [
      1,
      () => ({
        importId: random.pick(['x', 'y']),
        rows: [{ sku: sku(), available: random.between(0, 6), version: version() }],
      }),
    ],
    releaseHolds: [1, () => random.pick([{ skus: [''] }, { skus: [sku()] }, { orderIds: [id()] }])],
  };
}
