import type { Client } from '../../client/index.js';
import type { Definition } from '../../model/connectors/definition.js';
import type { Context } from '../sdk/plugin.js';
import type { Lease } from './lease.js';
import type { Counts } from './protocol.js';
import type { Watchdog } from './watchdog.js';

/** One run of a source or a sink: from opening the other system to a stop or the first failure. */
export interface ConnectorRun extends Pick<Context, 'log' | 'warn'> {
  readonly definition: Definition;
  readonly generation: number;
  readonly pluginName: string;
  readonly client: Client;
  readonly lease: Lease;
  readonly counts: Counts;
  /** Aborts at a stop, or with the first failure as its reason. */
  readonly ending: AbortSignal;
  /** Aborts only at a stop. */
  readonly stopping: AbortSignal;
  /** Shows a failure that does not end the run. Resolves after the back-off, or at a stop. */
  readonly backOff: (error: unknown) => Promise<void>;
  /** Takes the secrets out of a text. `log` and `warn` do so themselves. */
  readonly scrub: (text: string) => string;
  /** For a call into the plugin. It rejects if the call hangs. */
  readonly watch: Watchdog['watch'];
  readonly fail: (error: unknown) => void;
  /** The other system has been reached. */
  readonly onRunning: () => void;
  /** Events have gone through, so the back-off starts afresh. */
  readonly onProgress: () => void;
}

/** The `source` attribute of a connector's own events. */
export const sourceOf = ({ id }: Definition): string => `/connectors/${encodeURIComponent(id)}`;
