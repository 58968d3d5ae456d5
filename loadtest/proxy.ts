import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { LOOPBACK } from '../lib/cli/ports.ts';

/** `replies` lets requests through and holds back the answers: the gap between a commit and its reply. */
export type Silence = 'none' | 'replies' | 'all';

/** A TCP proxy on loopback that stands for the network between an instance and a database. */
export class NetworkLink {
  /** Added to each round trip. */
  delayMs = 0;
  /** New connections go here, so changing it is a failover behind one address. */
  targetPort: number;
  /** How many chunks clients have sent, and on how many connections. */
  requests = 0;
  connections = 0;
  readonly #server: Server;
  readonly #clients = new Set<Socket>();
  #silence: Silence = 'none';
  #heldBack: { deliver(): void; drop(): void }[] = [];

  private constructor(targetPort: number) {
    this.targetPort = targetPort;
    this.#server = createServer({ noDelay: true }, (client) => this.#accept(client));
  }

  /** Returns the link and the URL that leads through it. */
  static async inFrontOf(url: string): Promise<{ link: NetworkLink; url: string }> {
    const through = new URL(url);
    const link = new NetworkLink(Number(through.port));
    await once(link.#server.listen({ port: 0, host: LOOPBACK, backlog: 4096 }), 'listening');
    through.port = String((link.#server.address() as AddressInfo).port);
    return { link, url: through.href };
  }

  get openConnections(): number {
    return this.#clients.size;
  }

  /** Ending a silence delivers what was held back, late, as TCP would. */
  silence(what: Silence): void {
    this.#silence = what;
    if (what === 'none') for (const chunk of this.#heldBack.splice(0)) chunk.deliver();
  }

  /** Drops every connection, and whatever was held back on them. */
  cut(): void {
    for (const chunk of this.#heldBack.splice(0)) chunk.drop();
    this.#silence = 'none';
    for (const client of this.#clients) client.destroy();
  }

  close(): void {
    this.#server.close();
    this.cut();
  }

  #accept(client: Socket): void {
    const server = connect({ port: this.targetPort, host: LOOPBACK, noDelay: true });
    this.connections++;
    this.#clients.add(client);
    const toServer = this.#inOrder(true);
    const toClient = this.#inOrder(false);
    client
      .on('error', () => {})
      .on('close', () => {
        this.#clients.delete(client);
        toServer(() => server.end(() => server.destroy()));
      });
    server.on('error', () => {}).on('close', () => toClient(() => client.end()));
    server.on('data', (chunk) => toClient(() => client.write(chunk)));
    client.on('data', (chunk) => {
      this.requests++;
      toServer(() => server.write(chunk));
    });
  }

  /** Whatever the delay does meanwhile, one direction's chunks keep their order. */
  #inOrder(isRequest: boolean): (deliver: () => void) => void {
    const waiting: (() => void)[] = [];
    const deliverNext = (): void => waiting.shift()?.();
    return (deliver) => {
      waiting.push(deliver);
      if (this.#silence === 'all' || (this.#silence === 'replies' && !isRequest))
        this.#heldBack.push({ deliver: deliverNext, drop: () => waiting.pop() });
      else if (isRequest && this.delayMs > 0) setTimeout(deliverNext, this.delayMs);
      else deliverNext();
    };
  }
}
