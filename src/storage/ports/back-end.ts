import type { Logger } from '../../lib/logger.js';
import type { ActorStorage } from './index.js';

/** Storage from outside this package, for `createServer`. */
export interface BackEnd {
  /** Is stored with the mesh, which from then on starts only with a back end of this name. */
  readonly name: string;
  /** Whether every node that opens it sees the same data. A cluster takes no other. */
  readonly shared?: boolean;
  /** Is called once, on the main thread, as are all the methods of its ports. */
  open(context: BackEndContext): Promise<OpenBackEnd>;
}

export interface BackEndContext {
  /** The ports that the settings name, which serve wherever the back end has none of its own. */
  readonly builtIn: ActorStorage;
  readonly logger: Logger;
  /** Stops the server, for a cause that will not pass. */
  readonly fail: (cause: Error) => void;
}

export interface OpenBackEnd extends Partial<ActorStorage> {
  /** Is called after the last actor has stopped, or when the start fails. */
  close?(): Promise<void>;
}
