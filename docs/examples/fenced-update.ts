import type { Pool, ResultSetHeader, RowDataPacket } from 'mysql2/promise';
import { type Policy, withLock } from 'stocklock';

/** Needs `prices (id, cents, fence BIGINT NOT NULL DEFAULT 0)`. A holder that was paused past its lease cannot write. */
export function reprice(
  pool: Pool,
  policy: Policy,
  id: number,
  newPrice: (cents: number) => Promise<number>,
): Promise<void> {
  return withLock({ ...policy, key: `price:${id}` }, async ({ fence }) => {
    // Stamp the row before reading it, or an older holder could still write between our read and our write.
    await pool.execute('UPDATE prices SET fence = GREATEST(fence, CAST(? AS SIGNED)) WHERE id = ?', [
      String(fence),
      id,
    ]);
    const [[row]] = await pool.execute<RowDataPacket[]>('SELECT cents FROM prices WHERE id = ?', [id]);
    const cents = await newPrice(row?.cents);
    const [result] = await pool.execute<ResultSetHeader>(
      'UPDATE prices SET cents = ? WHERE id = ? AND fence = ?',
      [cents, id, fence],
    );
    if (result.affectedRows === 0) throw new Error('A newer holder has this price');
  });
}
