import t from 'tap';
import { testStall } from './stall.js';

// test/interop/eventmesh-overload.test.js sends 10,000 over each, which takes four times the CPU.
testStall(t, { tcp: 10_000, http: 1000, grpc: 1000 });
