import { toJson } from '../../lib/json/numbers.js';
import { contentOf, type Message } from '../../model/agents/a2a.js';
import { agentOfInbox, GATEWAY_ID } from '../../model/agents/agent.js';
import { TASK_ID } from '../../model/agents/task.js';
import { attributesOf, type MeshEvent, parseEvent, UNLIMITED } from '../../model/event/index.js';
import type { Topic } from '../../model/topic.js';
import type { Ask } from '../runtime/address.js';
import { taskAddress } from './protocol.js';
import type { TaskRecord } from './rules.js';

/**
 * The event that asks an agent for one epoch of a task, in EventMesh's form. It has no
 * `partitionkey`: an instance that is stuck on one dispatch must not keep the next from the others.
 */
export function dispatchOf(record: TaskRecord, message: Message): MeshEvent {
  const { id, epoch, agent, contextId, parentTaskId, trace } = record;
  const event = {
    specversion: '1.0',
    id: epoch === 1 ? id : `${id}.${epoch}`,
    source: `gateway/${GATEWAY_ID}`,
    type: 'org.apache.eventmesh.a2a.task.request',
    // Without it, the inbox would take a task whose id has come back for a retry of the first.
    time: new Date(record.updatedAtMs).toISOString(),
    datacontenttype: 'application/json',
    taskid: id,
    taskepoch: epoch,
    targetagent: agent,
    protocol: 'A2A',
    protocolversion: '0.3',
    a2amethod: 'message/send',
    a2acontextid: contextId,
    collaborationid: parentTaskId ?? undefined,
    data: contentOf(message.parts),
  };
  return { ...parseEvent(Buffer.from(toJson(event)), UNLIMITED), trace };
}

/** A lease is on disk before its dispatch is sent, so an agent that acks and dies strands no task. */
export function startingLeases(ask: Ask) {
  return ({ tenant, name }: Topic) => {
    const agent = agentOfInbox(name);
    if (agent === undefined) return undefined;
    return async (json: Uint8Array) => {
      const { taskid, taskepoch } = attributesOf(json);
      if (typeof taskid !== 'string' || !TASK_ID.test(taskid)) return;
      await ask(taskAddress(tenant, taskid), 'delivered', { agent, epoch: Number(taskepoch) });
    };
  };
}
