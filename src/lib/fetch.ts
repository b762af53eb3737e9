type Dispatcher = NonNullable<RequestInit['dispatcher']>;

/** Passes each request on to Node's global dispatcher, so that a proxy set there still applies. */
const dispatcher: Pick<Dispatcher, 'dispatch'> = {
  dispatch(options, handler) {
    const shared = Reflect.get(globalThis, Symbol.for('undici.globalDispatcher.1')) as Dispatcher;
    return shared.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler);
  },
};

/**
 * `fetch` that waits until its signal aborts. Node's own gives up after 300 s without headers, or
 * between two chunks of the body, whatever time-out the caller has set.
 */
export const fetchUntilAborted: typeof fetch = (target, init) =>
  fetch(target, { ...init, dispatcher } as RequestInit);
