import t from 'tap';
import { testStall } from '../ingress/eventmesh/stall.js';

t.setTimeout(180_000);
testStall(t, { tcp: 10_000, http: 10_000, grpc: 10_000 });
