import ZongJi, { type AnyBinlogEvent } from '@vlasky/zongji';
import type { ConnectionOptions } from 'mysql2';
import { Condition } from '../../../lib/async.js';
import { systemClock } from '../../../lib/clock.js';
import type { SourceBatch, SourceRecord } from '../../index.js';
import { BATCH_BYTES_MAX, BATCH_RECORDS_MAX } from '../common/batch-size.js';
import { is } from './rows.js';
import type { Transactions } from './transactions.js';

const HEARTBEAT_NS = 5e9;
const SILENCE_MS_MAX = 30_000;

/** The server waits this long for a replica that has paused, before it drops it. */
const PAUSE_SECONDS_MAX = 3600;

/** Reads a server's binlog as a replica does, no faster than its batches are taken. */
export class Replica {
  readonly #zongji: ZongJi;
  readonly #transactions: Transactions;
  readonly #changed = new Condition(systemClock);
  #records: SourceRecord[] = [];
  #bytes = 0;
  #hasEvents = false;
  #isPaused = false;
  #failure: Error | undefined;

  constructor(options: ConnectionOptions, serverId: number, transactions: Transactions) {
    const { scope, position: start } = transactions;
    this.#transactions = transactions;
    this.#zongji = new ZongJi(options);
    this.#zongji.on('error', (error) => this.#fail(error));
    this.#zongji.on('binlog', (event) => this.#take(event));
    this.#zongji.start({
      serverId,
      filename: start.file,
      position: start.offset,
      includeSchema: { [scope.database]: scope.tables ? [...scope.tables] : true },
    });
    // Queued before zongji asks for the binlog. MariaDB reads one name, and newer MySQL the other.
    this.#zongji.connection?.query(
      `SET @master_heartbeat_period = ${HEARTBEAT_NS}, @source_heartbeat_period = ${HEARTBEAT_NS},
         net_write_timeout = ${PAUSE_SECONDS_MAX}`,
      (error) => error && this.#fail(error),
    );
  }

  /** What has come since the last call, as soon as the server has sent anything. */
  async read(signal: AbortSignal): Promise<Required<Pick<SourceBatch, 'records' | 'position'>>> {
    if (!this.#hasEvents && !this.#failure)
      await this.#changed.wait(systemClock.now() + SILENCE_MS_MAX, signal);
    if (!this.#hasEvents && !signal.aborted)
      throw this.#failure ?? new Error(`the server has been silent for ${SILENCE_MS_MAX} ms`);

    const batch = { records: this.#records, position: JSON.stringify(this.#transactions.position) };
    this.#records = [];
    this.#bytes = 0;
    this.#hasEvents = false;
    if (this.#isPaused) {
      this.#isPaused = false;
      this.#zongji.connection?.resume();
    }
    return batch;
  }

  /** The position has jumped and all before that has been read, so a new replica must start there. */
  get mustReconnect(): boolean {
    return this.#transactions.hasJumped && !this.#hasEvents;
  }

  close(): void {
    this.#zongji.stop();
  }

  #take(event: AnyBinlogEvent): void {
    // zongji goes on after an event that it cannot read. The position must not pass that one.
    if (this.#failure || this.#transactions.hasJumped) return;
    let records: SourceRecord[];
    try {
      records = this.#transactions.take(event);
    } catch (error) {
      return this.#fail(error as Error);
    }
    for (const record of records) this.#records.push(record);
    // A commit's event is small, whatever its XA transaction's records take.
    if (records.length > 0)
      this.#bytes += is(event, 'Query', 'XaPrepare') ? BATCH_BYTES_MAX / 8 : event.size;
    this.#hasEvents = true;
    this.#changed.notify();

    const isFull = this.#records.length >= BATCH_RECORDS_MAX || this.#bytes >= BATCH_BYTES_MAX;
    // At a table map zongji may pause and resume by itself, which would undo this.
    if (isFull && !is(event, 'TableMap')) {
      this.#isPaused = true;
      this.#zongji.connection?.pause();
    }
  }

  #fail(error: Error): void {
    this.#failure ??= error;
    this.#changed.notify();
  }
}
