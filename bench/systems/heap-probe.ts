// Preloaded into a server, with --expose-gc. Each thread answers the main one with its live heap.
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { BroadcastChannel, isMainThread } from 'node:worker_threads';

const channel = new BroadcastChannel('heap');
channel.unref();

function liveBytes(): number {
  gc?.();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

if (isMainThread) {
  let workers = 0;
  process.on('worker', (worker) => {
    workers += 1;
    worker.once('exit', () => (workers -= 1));
  });
  const server = createServer((_, response) => {
    let [bytes, answers] = [liveBytes(), 0];
    channel.onmessage = (message) => {
      bytes += (message as { data: number }).data;
      if (++answers === workers) response.end(String(bytes));
    };
    channel.postMessage('measure');
  });
  server.unref().listen(0, '127.0.0.1', () => {
    console.log(`heap at http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
} else {
  channel.onmessage = (message) => {
    if ((message as { data: unknown }).data === 'measure') channel.postMessage(liveBytes());
  };
}
