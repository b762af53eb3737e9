import { once } from 'node:events';
import { request } from 'node:http';

/** Calls a port on loopback with another `Host`, as a browser does after DNS rebinding. */
export async function statusUnder(host, port, method, path, headers = {}) {
  const options = { host: '127.0.0.1', port, method, path, headers: { host, ...headers } };
  const [response] = await once(request({ ...options, agent: false }).end(), 'response');
  return { status: response.statusCode, text: Buffer.concat(await response.toArray()).toString() };
}
