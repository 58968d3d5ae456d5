import type { ComponentChildren, JSX, TargetedSubmitEvent } from 'preact';
import { useEffect, useId, useRef } from 'preact/hooks';
import type { Live } from './live.ts';

// What the panels share.

export type View = JSX.Element;

export const number = (value: number): string => value.toLocaleString('en-US');
export const clockTime = (iso: string): string => new Date(iso).toLocaleTimeString([], { hourCycle: 'h23' });
export const dateAndTime = (iso: string): string =>
  new Date(iso).toLocaleString([], { dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23' });

/** A handler that gets a form's fields, and keeps the browser from sending them anywhere. */
export const onFields =
  (handle: (fields: Record<string, string | undefined>, form: HTMLFormElement) => void) =>
  (event: TargetedSubmitEvent<HTMLFormElement>): void => {
    event.preventDefault();
    handle(
      Object.fromEntries(new FormData(event.currentTarget)) as Record<string, string>,
      event.currentTarget,
    );
  };

export function Panel({
  title,
  name,
  children,
}: {
  title: string;
  name: string;
  children: ComponentChildren;
}): View {
  const id = useId();
  return (
    <section class={`panel ${name}`} aria-labelledby={id}>
      <h2 id={id}>{title}</h2>
      {children}
    </section>
  );
}

export const Quiet = ({ children }: { children: ComponentChildren }): View => <p class="quiet">{children}</p>;

export const Trouble = ({ children }: { children: ComponentChildren }): View => (
  <p class="trouble" role="alert">
    {children}
  </p>
);

/** A read that fails changes nothing, which goes without saying here. */
export const causeOf = ({ message }: Error): string => message.replace(/\. Nothing was changed.*/, '');

export function Loaded<Value>({
  live: { value, error },
  children,
}: {
  live: Live<Value>;
  children(value: Value): ComponentChildren;
}): View {
  return (
    <>
      {error && (
        <Trouble>
          {causeOf(error)}.{value !== undefined && ' What you see may be out of date.'}
        </Trouble>
      )}
      {value !== undefined && <div class={error && 'stale'}>{children(value)}</div>}
      {value === undefined && !error && <Quiet>Loading…</Quiet>}
    </>
  );
}

/** A name that opens something. It is isolated, so that its direction cannot reorder the text around it. */
export const Link = ({ name, onOpen }: { name: string; onOpen(): void }): View => (
  <button type="button" class="link" onClick={onOpen}>
    <bdi>{name}</bdi>
  </button>
);

export const Facts = ({
  facts,
  large,
}: {
  facts: Record<string, ComponentChildren>;
  large?: boolean;
}): View => (
  <dl class={large ? 'figures' : 'facts'}>
    {Object.entries(facts).map(
      ([name, fact]) =>
        Boolean(fact) && (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{fact}</dd>
          </div>
        ),
    )}
  </dl>
);

export function Table({ headings, children }: { headings: string[]; children: ComponentChildren }): View {
  return (
    <table>
      <thead>
        <tr>
          {headings.map((heading) => (
            <th key={heading} scope="col">
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  );
}

/** Its buttons stay focusable at either end, so that the keyboard keeps its place. */
export function Pager({ steps }: { steps: Record<string, (() => void) | undefined> }): View | null {
  if (!Object.values(steps).some(Boolean)) return null;
  return (
    <div class="pager">
      {Object.entries(steps).map(([label, step]) => (
        <button key={label} type="button" aria-disabled={!step} onClick={step}>
          {label}
        </button>
      ))}
    </div>
  );
}

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose(): void;
  children: ComponentChildren;
}): View {
  const [dialog, id] = [useRef<HTMLDialogElement>(null), useId()];
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={id}>
      <header>
        <h2 id={id}>
          <bdi>{title}</bdi>
        </h2>
        <button type="button" onClick={() => dialog.current?.close()}>
          Close
        </button>
      </header>
      {children}
    </dialog>
  );
}
