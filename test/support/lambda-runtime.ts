// One Lambda instance: it loads the handler, and then answers one message at a time.
const { handler } = await import(process.argv[2]);

process.on('message', async ({ event, untilMs, awsRequestId }) => {
  const context = { awsRequestId, getRemainingTimeInMillis: () => untilMs - Date.now() };
  process.send(
    await Promise.resolve(handler(event, context)).then(
      (result) => ({ result }),
      (error) => ({ error: error.message }),
    ),
  );
});
process.on('disconnect', () => process.exit());
process.send('ready');
