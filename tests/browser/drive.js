// Opens a page in Chromium, runs a scenario of scenarios.js on it, and prints what that saw as JSON.
// Usage: node drive.js PAGE SCENARIO [ARGUMENT...]

const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");
const scenarios = require("./scenarios.js");

async function main([path, scenario, ...rest]) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, offline: true });
    const [url, problems] = [pathToFileURL(path).href, []];
    page.on("console", (message) => problems.push(`console: ${message.text()}`));
    page.on("pageerror", (error) => problems.push(`error: ${error.stack}`));
    page.on("dialog", (dialog) => dialog.dismiss(problems.push("a dialog")));
    page.on("request", (request) => request.url().split("#")[0] === url || problems.push(`request: ${request.url()}`));
    await page.goto(url);
    const seen = await page.waitForSelector("h1").then(() => scenarios[scenario](page, ...rest)).catch((error) => problems.push(error.stack));
    console.log(JSON.stringify({ problems, seen }));
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2));
