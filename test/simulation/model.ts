// The stock rules as the docs state them, for one command at a time. It imports nothing, so a mistake in
// lib/ cannot repeat itself here. Counts are never stored: they are added up from the orders when needed.

const refused = (code) => ({ code });
const total = (numbers) => numbers.reduce((sum, each) => sum + each, 0);

export class Model {
  /** By SKU: `supply` is every unit that was ever put in, less those taken out. */
  items = new Map();
  orders = new Map();
  answers = new Map();

  unitsIn(status, sku, customer) {
    const orders = [...this.orders.values()].filter(
      (order) => order.status === status && (customer === undefined || order.customer === customer),
    );
    return total(orders.map(({ units }) => units.get(sku) ?? 0));
  }

  counts(sku) {
    const [held, sold] = [this.unitsIn('held', sku), this.unitsIn('confirmed', sku)];
    return { available: this.items.get(sku).supply - held - sold, held, sold };
  }

  describeItem(sku) {
    const { supply: _, importId: __, ...item } = this.items.get(sku);
    return { ...item, ...this.counts(sku) };
  }

  describeOrder(id) {
    const { status, units } = this.orders.get(id);
    return { id, status, units: Object.fromEntries(units) };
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

  hold({ lines, customer, ttlSeconds }, { id, nowMs, sentAtMs, decidedAtMs }) {
    const units = merge(lines);
    for (const sku of units.keys()) {
      if (!this.items.has(sku)) return refused('unknown-item');
      if (this.items.get(sku).limitPerCustomer !== null && !customer) return refused('invalid-request');
    }
    const some = (isAtFault) =>
      [...units].some(([sku, quantity]) => isAtFault(this.items.get(sku), quantity));
    if (
      some(
        (item) => item.paused || nowMs < (item.saleStartsAt ?? 0) || nowMs >= (item.saleEndsAt ?? Infinity),
      )
    ) {
      return refused('not-on-sale');
    }
    const isOverLimit = (freed) =>
      some(({ sku, limitPerCustomer: limit }, quantity) => {
        const owned = this.unitsIn('held', sku, customer) + this.unitsIn('confirmed', sku, customer);
        return limit !== null && owned - freed(sku, customer) + quantity > limit;
      });
    const isShort = (freed) =>
      some(({ sku }, quantity) => quantity > this.counts(sku).available + freed(sku));
    for (const [code, isRefused] of [
      ['limit-exceeded', isOverLimit],
      ['insufficient-stock', isShort],
    ]) {
      if (isRefused(() => 0))
        return refused(
          isRefused((sku, who) => this.#overdue(sku, who, sentAtMs))
            ? code
            : `${code} by a hold that had expired`,
        );
    }
    if (Math.abs(nowMs - decidedAtMs) > 5000) return refused('a time that is not recent');
    const order = {
      units,
      customer,
      wasHold: Boolean(ttlSeconds),
      expiresAtMs: decidedAtMs + ttlSeconds * 1000,
    };
    this.orders.set(id, order);
    this.#become(order, ttlSeconds ? 'held' : 'confirmed');
    return { order: this.describeOrder(id) };
  }

  confirm({ id }, { nowMs }) {
    return this.#transition(id, nowMs, 'confirmed', () => 'held');
  }

  cancel({ id, from }, { nowMs }) {
    return this.#transition(
      id,
      nowMs,
      'cancelled',
      ({ wasHold }) => from ?? (wasHold ? 'held' : 'confirmed'),
    );
  }

  returnLines({ id, lines }) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    const returned = [...merge(lines)];
    if (
      order.status !== 'confirmed' ||
      returned.some(([sku, quantity]) => quantity > (order.units.get(sku) ?? 0))
    ) {
      return refused('invalid-transition');
    }
    for (const [sku, quantity] of returned) {
      order.units.set(sku, order.units.get(sku) - quantity);
      this.items.get(sku).version++;
    }
    return { order: this.describeOrder(id) };
  }

  setItem({ sku, available, expectedVersion = 0 }) {
    if ((this.items.get(sku)?.version ?? 0) !== expectedVersion) return refused('version-conflict');
    return this.#overwrite(sku, available, { importId: undefined });
  }

  adjustItem({ sku, delta }, { sentAtMs }) {
    if (!this.items.has(sku)) return refused('unknown-item');
    const available = this.counts(sku).available + delta;
    if (available >= 0) return this.#overwrite(sku, available);
    return refused(
      available + this.#overdue(sku, undefined, sentAtMs) < 0 ? 'insufficient-stock' : 'an expired hold',
    );
  }

  configureItem({ sku, ...settings }) {
    if (!this.items.has(sku)) return refused('unknown-item');
    const { saleStartsAt, saleEndsAt } = { ...this.items.get(sku), ...settings };
    if (saleStartsAt !== null && saleEndsAt !== null && saleEndsAt <= saleStartsAt)
      return refused('invalid-request');
    return this.#overwrite(sku, this.counts(sku).available, settings);
  }

  importRows({ importId, rows }) {
    const verdictOf = ({ sku, available, version }) => {
      const item = this.items.get(sku);
      if (!item) return 'create';
      const counts = this.counts(sku);
      if (counts.available === available) return 'unchanged';
      if (item.importId === importId) return 'imported';
      return (version === undefined ? counts.held + counts.sold === 0 : version === item.version)
        ? 'update'
        : 'conflict';
    };
    const verdicts = rows.map((row) => {
      const verdict = verdictOf(row);
      if (verdict === 'create' || verdict === 'update') this.#overwrite(row.sku, row.available, { importId });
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
      version: 0,
      supply: 0,
      limitPerCustomer: null,
      saleStartsAt: null,
      saleEndsAt: null,
      paused: false,
    };
    this.items.set(sku, { ...(this.items.get(sku) ?? blank), ...changes });
    const item = this.items.get(sku);
    item.supply += available - this.counts(sku).available;
    item.version++;
    return { item: this.describeItem(sku) };
  }

  #transition(id, nowMs, goal, allowedFrom) {
    const order = this.orders.get(id);
    if (!order) return refused('unknown-order');
    if (order.status === 'expired' || (order.status === 'held' && order.expiresAtMs <= nowMs))
      return refused('hold-expired');
    if (order.status !== goal && order.status !== allowedFrom(order)) return refused('invalid-transition');
    if (order.status !== goal) this.#become(order, goal);
    return { order: this.describeOrder(id) };
  }

  #become(order, status) {
    order.status = status;
    for (const sku of order.units.keys()) this.items.get(sku).version++;
  }

  /** The units in holds that had expired by `atMs`, and that must therefore not stand in a request's way. */
  #overdue(sku, customer, atMs) {
    const orders = [...this.orders.values()].filter(
      (order) =>
        order.status === 'held' &&
        order.expiresAtMs <= atMs &&
        (customer === undefined || order.customer === customer),
    );
    return total(orders.map(({ units }) => units.get(sku) ?? 0));
  }
}

function merge(lines) {
  const units = new Map();
  for (const { sku, quantity } of lines) units.set(sku, (units.get(sku) ?? 0) + quantity);
  return units;
}
