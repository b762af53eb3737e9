import { IncomingMessage } from 'node:http';

export const STREAM_PATH = '/events/stream';

/**
 * Node gives any request with an `Upgrade` header to the WebSocket listener, body unread. Java's
 * HttpClient and `curl --http2` offer `h2c` on ordinary requests, so only the upgrade that we serve
 * may count as one. Node 20 has no option for this, but it asks the request.
 */
export class UpgradeAwareRequest extends IncomingMessage {
  // Only declared: the base class sets `upgrade` before the fields of this one would exist.
  declare private offersUpgrade: boolean | null;

  get upgrade(): boolean {
    return (
      this.offersUpgrade === true &&
      this.method === 'GET' &&
      this.headers.upgrade?.toLowerCase() === 'websocket' &&
      this.url?.split('?')[0] === STREAM_PATH
    );
  }

  set upgrade(isOffered: boolean | null) {
    this.offersUpgrade = isOffered;
  }
}
