import {
  browseDeadLetters,
  type DeadLetterSelection,
  resolveDeadLetters,
} from '../../delivery/dead-letters.js';
import type { RequestContext } from '../../security/gate/index.js';
import { Operations } from '../dependencies.js';

export class DeadLetterAdmin extends Operations {
  async browse(
    context: RequestContext,
    selection: DeadLetterSelection,
    page: { max: number; start?: string },
  ) {
    const { topic } = selection;
    await this.deps.gate.checkAdmin(context, { action: 'list dead letters', topic, isRead: true });
    return browseDeadLetters(this.deps, context.tenant, selection, page);
  }

  async resolve(
    context: RequestContext,
    selection: DeadLetterSelection,
    action: 'replay' | 'discard',
    max?: number,
  ) {
    const { topic } = selection;
    await this.deps.gate.checkAdmin(context, { action: `${action} dead letters`, topic });
    return resolveDeadLetters(this.deps, context.tenant, selection, action, max);
  }
}
