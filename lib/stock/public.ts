// What `stocklock/stock` and `stocklock/client` both export.

export { type Problem, type ProblemCode, StockError } from './errors.ts';
export type { CallOptions, Pages, Stock } from './interface.ts';
export type { Item, LedgerEntry, Line, Order, OrderLine, StockEvent } from './records.ts';
export type { CartLine } from './rules/cart.ts';
