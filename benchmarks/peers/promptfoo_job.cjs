// The job as a promptfoo configuration. promptfoo has no agent loop, so the provider only makes the
// script's reads and write: this times its harness alone. Run in the job's folder.
const fs = require("node:fs/promises");
const os = require("node:os");
const path = require("node:path");

const job = require(path.resolve("job.json"));

async function trial() {
  const folder = await fs.mkdtemp(path.join(os.tmpdir(), "trial-"));
  try {
    await fs.cp("fixture", folder, { recursive: true });
    const log = [];
    for (const file of job.reads) log.push(await fs.readFile(path.join(folder, file), "utf8"));
    await fs.writeFile(path.join(folder, job.target), job.answer);
    const file = await fs.readFile(path.join(folder, job.target), "utf8");
    return { output: job.reply, metadata: { log, file } };
  } finally {
    await fs.rm(folder, { recursive: true });
  }
}

module.exports = {
  prompts: ["Fix task {{number}}"],
  providers: [trial],
  defaultTest: {
    assert: [
      { type: "contains", value: "Done" },
      { type: "javascript", value: `context.providerResponse.metadata.file === ${JSON.stringify(job.answer)}` },
    ],
  },
  tests: Array.from({ length: job.trials }, (_, number) => ({ vars: { number } })),
};
