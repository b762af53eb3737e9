import { BadSetting } from '../../index.js';

/** The parts of `config.url`, unescaped. One that it lacks is empty, or for the port 0. */
export function urlPartsOf(url: string) {
  const { hostname, port, pathname, username, password } = new URL(url);
  try {
    return {
      // It stays escaped, so that it cannot be the path of a socket.
      host: hostname.replace(/^\[(.*)\]$/, '$1'),
      port: Number(port),
      path: decodeURIComponent(pathname.slice(1)),
      user: decodeURIComponent(username),
      password: decodeURIComponent(password),
    };
  } catch {
    throw new BadSetting('url', 'a percent sign must be written as %25');
  }
}
