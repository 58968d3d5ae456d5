import { setFlagsFromString } from 'node:v8';

// V8 grows its space for new objects while modules load, which costs a server 25 MB for little speed.
// So a program imports this before anything else.
setFlagsFromString('--semi-space-growth-factor=1');
