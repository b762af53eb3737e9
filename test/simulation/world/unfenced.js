/** A faulty storage: every owner looks to it like the same one, so nobody is ever shut out. */
export function withoutFence(ports) {
  const unfenced = (port) =>
    new Proxy(port, {
      get:
        (target, method) =>
        (first, ...rest) =>
          target[method](first.epoch ? { ...first, epoch: 1 } : first, ...rest),
    });
  return { ...ports, state: unfenced(ports.state), log: unfenced(ports.log) };
}
