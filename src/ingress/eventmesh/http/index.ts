import type { Mesh } from '../../../mesh/index.js';
import { addRoutes, type App } from '../../routing.js';
import { bridgeRoutes } from './bridge.js';
import { codeRoutes } from './code-style.js';
import { pathRoutes } from './path-style.js';

export function addEventMeshRoutes(app: App, mesh: Mesh): void {
  addRoutes(app, mesh, 'bytes', (scope) => {
    codeRoutes(scope, mesh);
    pathRoutes(scope, mesh);
    bridgeRoutes(scope, mesh);
  });
}
