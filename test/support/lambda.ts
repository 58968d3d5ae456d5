import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { Router } from '../../lib/http/router.ts';
import { resourcesOf } from './package.ts';
import { lab, unique } from './world.ts';

/** Runs functions as Lambda does: a process for each instance, frozen between requests and killed at the timeout. */
export class Lambda {
  instances = new Set();
  timeouts = 0;
  #functions;

  /** Takes `{entry, env, timeoutMs, limit}` by name. */
  constructor(functions) {
    this.#functions = functions;
    lab.onClose(() => this.close());
  }

  /** Returns `{result}` or `{error}`. */
  async invoke(name, event) {
    const { limit = Number.POSITIVE_INFINITY, timeoutMs } = this.#functions[name];
    const own = [...this.instances].filter((each) => each.name === name);
    const idle = own.find(({ isBusy }) => !isBusy);
    if (!idle && own.length >= limit) return { error: 'Rate exceeded' };
    const instance = idle ?? this.#start(name);
    const { child, ready, ended } = instance;
    Object.assign(instance, { isBusy: true, log: '' });
    child.kill('SIGCONT');
    if ((await Promise.race([ready, ended])).error) return ended;

    const timeout = setTimeout(() => ++this.timeouts && child.kill('SIGKILL'), timeoutMs);
    child.send({ event, untilMs: Date.now() + timeoutMs, awsRequestId: unique() }, () => {});
    instance.request = Promise.race([once(child, 'message'), ended.then((failure) => [failure])]);
    const [reply] = await instance.request;
    child.kill('SIGSTOP');
    clearTimeout(timeout);
    Object.assign(instance, { isBusy: false, request: undefined });
    return reply;
  }

  close() {
    for (const { child } of this.instances) child.kill('SIGKILL');
  }

  #start(name) {
    const { entry, env } = this.#functions[name];
    const child = fork(join(import.meta.dirname, 'lambda-runtime.ts'), [entry], {
      env,
      execArgv: [],
      silent: true,
    });
    const instance = { name, child, ready: once(child, 'message'), log: '' };
    for (const stream of [child.stdout, child.stderr]) {
      stream.on('data', (text) => {
        instance.log += text;
      });
    }
    child.on('exit', () => this.instances.delete(instance));
    instance.ended = once(child, 'close').then(() => ({ error: `The instance ended. ${instance.log}` }));
    this.instances.add(instance);
    return instance;
  }
}

/** Serves the template's routes as an HTTP API does. `invoke` takes a function's full name. Returns the address. */
export async function httpApi(template, invoke) {
  const functionFor = {};
  for (const { RouteKey, Target } of resourcesOf(template, 'ApiGatewayV2::Route')) {
    const { IntegrationUri } = template.Resources[Target['Fn::Join'][1][1].Ref].Properties;
    functionFor[RouteKey] = template.Resources[IntegrationUri['Fn::GetAtt'][0]].Properties.FunctionName;
  }
  const router = new Router(
    Object.keys(functionFor).flatMap((routeKey) => (/^(\$|HEAD)/.test(routeKey) ? [] : { routeKey })),
  );

  return listen(async (request, response) => {
    const { pathname, search, searchParams } = new URL(request.url, 'http://api');
    // It decodes the path before it routes, and drops what follows a question mark.
    const [rawPath] = decodeURIComponent(pathname).split('?');
    const { routeKey = '$default', pathParameters } = router.find(request.method, encodeURI(rawPath)) ?? {};
    const body = (await buffer(request)).toString('base64');
    const { result } = await invoke(functionFor[routeKey], {
      version: '2.0',
      routeKey,
      rawPath,
      rawQueryString: search.slice(1),
      queryStringParameters: search ? Object.fromEntries(searchParams) : undefined,
      pathParameters,
      headers: request.headers,
      requestContext: {
        http: { method: request.method, path: rawPath, sourceIp: '192.0.2.1' },
        stage: '$default',
      },
      body: body || undefined,
      isBase64Encoded: Boolean(body),
    });
    if (result) response.writeHead(result.statusCode, result.headers).end(result.body);
    else response.writeHead(500).end('{"message":"Internal Server Error"}');
  });
}

export async function listen(answer) {
  const server = createServer(answer).listen(0, '127.0.0.1');
  await once(server, 'listening');
  lab.onClose(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
