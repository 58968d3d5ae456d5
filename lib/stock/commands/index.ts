// Every command, under the name of its method. Those without a route are for the CLI and the reaper.

export { activity } from './activity.ts';
export { adjustItem } from './adjust-item.ts';
export { amend } from './amend.ts';
export { availability } from './availability.ts';
export { cancel } from './cancel.ts';
export { configureItem } from './configure-item.ts';
export { confirm } from './confirm.ts';
export { countItem } from './count-item.ts';
export { deduct } from './deduct.ts';
export { deleteItem } from './delete-item.ts';
export { events } from './events.ts';
export { findOrders } from './find-orders.ts';
export { getItem } from './get-item.ts';
export { getOrder } from './get-order.ts';
export { hold } from './hold.ts';
export { importRows } from './import-rows.ts';
export { ledger } from './ledger.ts';
export { listInventories } from './list-inventories.ts';
export { listItems } from './list-items.ts';
export { releaseHolds } from './release-holds.ts';
export { returnLines } from './return-lines.ts';
export { setItem } from './set-item.ts';
