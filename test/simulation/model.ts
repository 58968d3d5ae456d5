// The stock rules as the docs state them, for one command at a time. It imports nothing, so a mistake in
// lib/ cannot repeat itself here. Counts are never stored: they are added up from the orders when needed.

const refused = (code) => ({ code });
const CODES = ['not-on-sale', 'limit-exceeded', 'insufficient-stock', 'a hold that had expired'];
const hasExpired = ({ status, expiresAtMs }, nowMs) =>
  status === 'expired' || (status === 'held' && expiresAtMs <= nowMs);
const unitsOf = ({ lines }) =>
  merge(
    lines.flatMap(({ unit, quantity }) => unit.map(([sku, each]) => ({ sku, quantity: each * quantity }))),
  );
const total = (numbers) => numbers.reduce((sum, each) => sum + each, 0);

export class Model {
  /** By SKU: `supply` is every unit that was ever put in, less those taken out. */
  items = new Map();
  orders = new Map();
  answers = new Map();

  has(sku) {
    return this.items.get(sku)?.deleted === false;
  }

  unitsIn(status, sku, customer) {
    const orders = [...this.orders.values()].filter(
      (order) => order.status === status && (customer === undefined || order.customer === customer),
    );
    return total(orders.map((order) => unitsOf(order).get(sku) ?? 0));
  }

  counts(sku) {
    const [held, sold] = [this.unitsIn('held', sku), this.unitsIn('confirmed', sku)];
    const { unlimited, deleted, supply } = this.items.get(sku);
    return { available: unlimited || deleted ? 0 : supply - held - sold, held, sold };
  }

  describeItem(sku) {
    const { supply: _, importId: __, ...item } = this.items.get(sku);
    return { ...item, ...this.counts(sku) };
  }

  shownItem(sku) {
    const { deleted: _, ...item } = this.describeItem(sku);
    return { ...item, available: Math.max(0, item.available), shortfall: Math.max(0, -item.available) };
  }

  describeOrder(id) {
    const { status, lines } = this.orders.get(id);
    return { id, status, units: Object.fromEntries(lines.map(({ sku, quantity }) => [sku, quantity])) };
  }

  /** Releasing may lag behind the clock, so the store says when it happens. It must never come early. */
  release(id, nowMs) {
    const order = this.orders.get(id);
    if (order?.status !== 'held' || order.expiresAtMs > nowMs)
      throw new Error(`${id} was released, but has not expired`);
    this.#become(order, 'expired');
  }

  /** `sentAtMs` is when the request was made, `decidedAtMs` what its order records, and `nowMs` when it takes effect. */
  apply(job, times) {
    const { key, fingerprint, isKeyless } = job.receipt ?? {};
    const first = this.answers.get(key);
    if (first)
      return first.fingerprint === fingerprint
        ? { ...first.answer, replayed: first.id !== job.id }
        : refused('idempotency-mismatch');
    const answer = this[job.command](job.input, { ...times, id: job.id });
    const isWrongRequest = ['invalid-request', 'unknown-item', 'unknown-order'].includes(answer.code);
    if (key && !isWrongRequest && !(isKeyless && answer.code))
      this.answers.set(key, { fingerprint, id: job.id, answer });
    return answer;
  }

  deduct(input, call) {
    return this.hold({ ...input, ttlSeconds: undefined }, call);
  }

  hold({ lines, customer, ttlSeconds }, { id, ...times }) {
    const filled = this.#fill(lines, { customer, lines: [] }, times);
    if (filled.code) return filled;
    if (Math.abs(times.nowMs - times.decidedAtMs) > 5000) return refused('a time that is not recent');
    const order = {
      ...filled,
      customer,
      wasHold: Boolean(ttlSeconds),
      expiresAtMs: times.decidedAtMs + ttlSeconds * 1000,
    };
    this.orders.set(id, order);
    this.#become(order, ttlSeconds ? 'held' : 'confirmed');
    return { order: this.describeOrder(id) };
  }

  amend({ id, lines, ttlSeconds }, times) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    if (hasExpired(order, times.nowMs)) return refused('hold-expired');
    if (order.status !== 'held') return refused('invalid-transition');
    const filled = lines ? this.#fill(lines, order, times) : order;
    if (filled.code) return filled;
    this.#touch([...unitsOf(order).keys(), ...unitsOf(filled).keys()]);
    order.lines = filled.lines;
    if (ttlSeconds) order.expiresAtMs = times.decidedAtMs + ttlSeconds * 1000;
    return { order: this.describeOrder(id) };
  }

  confirm({ id, ifExpired }, times) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    if (order.status === 'confirmed') return { order: this.describeOrder(id) };
    if (order.status === 'cancelled') return refused('invalid-transition');
    if (hasExpired(order, times.nowMs) && ifExpired !== 'reacquire') return refused('hold-expired');
    const units = [...unitsOf(order)];
    const isOnHand = ([sku, quantity]) => this.counts(sku).available + this.counts(sku).held >= quantity;
    if (order.status === 'held' && !units.every(isOnHand)) return refused('insufficient-stock');
    if (units.some(([sku]) => !this.has(sku))) return refused('unknown-item');
    const code = order.status === 'expired' && this.#obstacle(units, order.customer, [], times);
    if (code) return refused(code);
    this.#become(order, 'confirmed');
    return { order: this.describeOrder(id) };
  }

  cancel({ id, from }, { nowMs }) {
    return this.#transition(
      id,
      nowMs,
      'cancelled',
      ({ wasHold }) => from ?? (wasHold ? 'held' : 'confirmed'),
    );
  }

  returnLines({ id, lines, restock = true }) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    const [{ sku, quantity }] = lines;
    const line = order.lines.find((each) => each.sku === sku);
    if (order.status !== 'confirmed' || quantity > (line?.quantity ?? 0))
      return refused('invalid-transition');
    line.quantity -= quantity;
    for (const [part, units] of unitsOf({ lines: [{ ...line, quantity }] })) {
      this.items.get(part).version++;
      if (!restock) this.items.get(part).supply -= units;
    }
    return { order: this.describeOrder(id) };
  }

  setItem({ sku, available, expectedVersion = 0 }) {
    if ((this.has(sku) ? this.items.get(sku).version : 0) !== expectedVersion)
      return refused('version-conflict');
    if (this.has(sku) && this.items.get(sku).unlimited && available > 0) return refused('invalid-request');
    return this.#overwrite(sku, this.#unlessShort(sku, available), { importId: undefined });
  }

  adjustItem({ sku, delta }, { sentAtMs }) {
    if (!this.has(sku)) return refused('unknown-item');
    if (this.items.get(sku).unlimited && delta !== 0) return refused('invalid-request');
    const available = this.counts(sku).available + delta;
    if (available >= 0 || delta >= 0) return this.#overwrite(sku, available);
    return refused(
      available + this.#overdue(sku, undefined, sentAtMs) < 0 ? 'insufficient-stock' : 'an expired hold',
    );
  }

  deleteItem({ sku }, { sentAtMs }) {
    if (!this.has(sku)) return refused('unknown-item');
    if ([...this.items.values()].some(({ takes }) => takes.some((taken) => taken.sku === sku)))
      return refused('item-in-use');
    const { held } = this.counts(sku);
    if (held > 0)
      return refused(held > this.#overdue(sku, undefined, sentAtMs) ? 'item-in-use' : 'an expired hold');
    return this.#overwrite(sku, 0, { takes: [], deleted: true });
  }

  countItem({ sku, onHand }) {
    if (!this.has(sku)) return refused('unknown-item');
    if (this.items.get(sku).unlimited) return refused('invalid-request');
    return this.#overwrite(sku, onHand - this.counts(sku).held, { importId: undefined });
  }

  configureItem({ sku, ...settings }) {
    if (!this.has(sku)) return refused('unknown-item');
    const { saleStartsAt, saleEndsAt, takes, unlimited } = { ...this.items.get(sku), ...settings };
    if (saleStartsAt !== null && saleEndsAt !== null && saleEndsAt <= saleStartsAt)
      return refused('invalid-request');
    if (takes.some((taken) => !this.has(taken.sku))) return refused('unknown-item');
    const depthOf = (each, left) =>
      left < 0
        ? 0
        : Math.max(
            0,
            ...(each === sku ? takes : this.items.get(each).takes).map(
              (taken) => 1 + depthOf(taken.sku, left - 1),
            ),
          );
    if ([...this.items.keys()].some((each) => depthOf(each, 4) > 3)) return refused('invalid-request');
    return this.#overwrite(sku, unlimited ? 0 : this.counts(sku).available, settings);
  }

  importRows({ importId, rows }) {
    const verdictOf = ({ sku, available, version }) => {
      const item = this.items.get(sku);
      if (!this.has(sku)) return 'create';
      const counts = this.counts(sku);
      if (item.unlimited && available > 0) return 'invalid';
      if (Math.max(0, counts.available) === available) return 'unchanged';
      if (item.importId === importId) return 'imported';
      return (version === undefined ? counts.held + counts.sold === 0 : version === item.version)
        ? 'update'
        : 'conflict';
    };
    const verdicts = rows.map((row) => {
      const verdict = verdictOf(row);
      if (verdict === 'create' || verdict === 'update')
        this.#overwrite(row.sku, this.#unlessShort(row.sku, row.available), { importId });
      return verdict;
    });
    return { verdicts };
  }

  releaseHolds() {
    return {};
  }

  #overwrite(sku, available, changes) {
    const blank = {
      sku,
      version: this.items.get(sku)?.version ?? 0,
      deleted: false,
      supply: 0,
      limitPerCustomer: null,
      saleStartsAt: null,
      saleEndsAt: null,
      paused: false,
      unlimited: false,
      takes: [],
    };
    this.items.set(sku, { ...(this.has(sku) ? this.items.get(sku) : blank), ...changes });
    const item = this.items.get(sku);
    item.supply = available + this.unitsIn('held', sku) + this.unitsIn('confirmed', sku);
    item.version++;
    return { item: this.shownItem(sku) };
  }

  #transition(id, nowMs, goal, allowedFrom) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    if (hasExpired(order, nowMs)) return refused('hold-expired');
    if (order.status !== goal && order.status !== allowedFrom(order)) return refused('invalid-transition');
    if (order.status !== goal) this.#become(order, goal);
    return { order: this.describeOrder(id) };
  }

  #become(order, status) {
    order.status = status;
    this.#touch(unitsOf(order).keys());
  }

  #touch(skus) {
    for (const sku of new Set(skus)) this.items.get(sku).version++;
  }

  /** Setting no stock leaves a shortfall as it is. */
  #unlessShort(sku, available) {
    return available || Math.min(0, this.has(sku) ? this.counts(sku).available : 0);
  }

  /** One unit of `sku`, and all that it takes. */
  #unit(sku, times = 1) {
    return [
      [sku, times],
      ...this.items.get(sku).takes.flatMap((taken) => this.#unit(taken.sku, times * taken.quantity)),
    ];
  }

  /** The lines that `wanted` become in place of those of `order`, or a refusal. */
  #fill(wanted, order, times) {
    if (wanted.some(({ sku, anyOf = [sku] }) => anyOf.some((each) => !this.has(each))))
      return refused('unknown-item');
    const tryOut = (chosen) => {
      const lines = [...merge(chosen.filter(({ sku }) => sku))].map(([sku, quantity]) => {
        const old = order.lines.find((line) => line.sku === sku && line.quantity >= quantity);
        return { sku, quantity, unit: old?.unit ?? this.#unit(sku), grows: !old };
      });
      const more = [...unitsOf({ lines })].map(([sku, units]) => [
        sku,
        units - (unitsOf(order).get(sku) ?? 0),
      ]);
      const mustBeOpen = lines.flatMap(({ grows, unit }) => (grows ? unit.map(([sku]) => sku) : []));
      return {
        lines,
        code: this.#obstacle(
          more.filter(([, units]) => units > 0),
          order.customer,
          mustBeOpen,
          times,
        ),
      };
    };
    let [chosen, result] = [wanted, tryOut(wanted)];
    for (const [index, { anyOf, quantity }] of wanted.entries()) {
      if (!anyOf || result.code) continue;
      const options = anyOf.map((sku) => chosen.with(index, { sku, quantity }));
      const codes = options.map((option) => tryOut(option).code);
      const first = codes.findIndex((code) => !code || code === 'invalid-request');
      if (first < 0) return refused(codes.toSorted((a, b) => CODES.indexOf(a) - CODES.indexOf(b)).at(-1));
      chosen = options[first];
      result = tryOut(chosen);
    }
    return result.code ? refused(result.code) : { lines: result.lines };
  }

  #obstacle(units, customer, mustBeOpen, { nowMs, sentAtMs }) {
    const some = (isAtFault) => units.some(([sku, quantity]) => isAtFault(this.items.get(sku), quantity));
    if (!customer && some((item) => item.limitPerCustomer !== null)) return 'invalid-request';
    const isClosed = (item) =>
      item.paused || nowMs < (item.saleStartsAt ?? 0) || nowMs >= (item.saleEndsAt ?? Infinity);
    if (mustBeOpen.some((sku) => isClosed(this.items.get(sku)))) return 'not-on-sale';
    const isOverLimit = (freed) =>
      some(({ sku, limitPerCustomer: limit }, quantity) => {
        const owned = this.unitsIn('held', sku, customer) + this.unitsIn('confirmed', sku, customer);
        return limit !== null && owned - freed(sku, customer) + quantity > limit;
      });
    const isShort = (freed) =>
      some(
        ({ sku, unlimited }, quantity) => !unlimited && quantity > this.counts(sku).available + freed(sku),
      );
    for (const [code, isRefused] of [
      ['limit-exceeded', isOverLimit],
      ['insufficient-stock', isShort],
    ]) {
      if (isRefused(() => 0))
        return isRefused((sku, who) => this.#overdue(sku, who, sentAtMs)) ? code : 'a hold that had expired';
    }
  }

  /** The units in holds that had expired by `atMs`, and that must therefore not stand in a request's way. */
  #overdue(sku, customer, atMs) {
    const orders = [...this.orders.values()].filter(
      (order) =>
        order.status === 'held' &&
        order.expiresAtMs <= atMs &&
        (customer === undefined || order.customer === customer),
    );
    return total(orders.map((order) => unitsOf(order).get(sku) ?? 0));
  }
}

function merge(lines) {
  const units = new Map();
  for (const { sku, quantity } of lines) units.set(sku, (units.get(sku) ?? 0) + quantity);
  return units;
}
