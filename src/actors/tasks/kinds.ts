import type { ActorKind } from '../runtime/actor.js';
import { startAgent } from './agent-index.js';
import { startSession } from './session.js';
import type { TaskDependencies } from './settings.js';
import { TaskActor } from './task.js';

/** Tasks come in great numbers, and one that waits must cost no memory. */
const TASK_IDLE_MS = 1000;

export function taskKinds(deps: TaskDependencies, passivateAfterMs: number): ActorKind[] {
  return [
    {
      name: 'task',
      keepsState: true,
      asksOthers: true,
      passivateAfterMs: Math.min(TASK_IDLE_MS, passivateAfterMs),
      start: (context) => new TaskActor(context, deps),
    },
    { name: 'agent', keepsState: true, passivateAfterMs, start: startAgent },
    {
      name: 'session',
      keepsState: true,
      passivateAfterMs: Math.min(TASK_IDLE_MS, passivateAfterMs),
      start: (context) => startSession(context, deps.settings),
    },
  ];
}
