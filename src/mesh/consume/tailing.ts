import { TailReader, type TailRequest, type TailSink } from '../../delivery/tails.js';
import { compileFilters } from '../../model/filter/index.js';
import { checkTopicName } from '../../model/names.js';
import { useTopic } from '../../publishing/topics.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

export class Tailing extends Operations {
  readonly #reader = new TailReader(this.deps, this.deps.decoding.decode);

  /** Runs until the caller goes, the node stops or the topic is deleted. */
  async tail(context: RequestContext, request: TailRequest, sink: TailSink): Promise<void> {
    const { gate, limits, openRequests } = this.deps;
    const { tenant } = context;
    const { topic } = request;
    const autoCreate = this.deps.autoCreate && !context.isReadOnly;
    const access = { operation: 'SUBSCRIBE', action: 'tail', topic, isRead: true } as const;
    await openRequests.run(await gate.open(context, access), request.signal, (signal) => {
      checkTopicName(topic);
      compileFilters(request.filters, limits);
      return this.#reader.run(tenant, { ...request, signal }, sink, () =>
        useTopic({ ...this.deps, autoCreate }, tenant, topic),
      );
    });
  }
}
