import type { ActorKind } from '../runtime/actor.js';
import { startAgent } from './agent-index.js';
import { startSession } from './session.js';
import type { AgentsSetup } from './settings.js';
import { TaskActor } from './task.js';

/** Tasks come in great numbers, and one that waits must cost no memory. */
const TASK_IDLE_MS = 1000;

export function agentKinds(setup: AgentsSetup, passivateAfterMs: number): ActorKind[] {
  return [
    {
      name: 'task',
      keepsState: true,
      asksOthers: true,
      passivateAfterMs: Math.min(TASK_IDLE_MS, passivateAfterMs),
      start: (context) => new TaskActor(context, setup),
    },
    { name: 'agent', keepsState: true, passivateAfterMs, start: startAgent },
    {
      name: 'session',
      keepsState: true,
      passivateAfterMs: Math.min(TASK_IDLE_MS, passivateAfterMs),
      start: (context) => startSession(context, setup.settings),
    },
  ];
}
