export { type ErrorCode, MeshError } from '../../model/errors.js';
export { JsonNumber, toJson } from '../../lib/json/numbers.js';
export type { Message, Part } from '../../model/agents/a2a.js';
export type { Executor } from './executor.js';
export { type AgentTask, askForInput, type Handler, progress, refuse } from './handler.js';
export { type RunningAgent, serve, type ServeOptions } from './serve.js';
