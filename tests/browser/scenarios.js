// What a reader does on the page. Each scenario gives what was then shown, for the tests to judge.

const settle = (page) => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => requestAnimationFrame(done)))));

async function open(page, section) {
  await page.getByRole("link", { name: section, exact: true }).click();
  await page.waitForSelector(`nav a[aria-current]:text-is("${section}")`);
  await settle(page);
}

const rows = (page) => page.locator(".scroll table").first().locator("tr").evaluateAll((all) => all.map((row) => Array.from(row.cells, (cell) => cell.textContent)));

const frames = (page) =>
  page.locator(".frame").evaluateAll((all) =>
    all.map((frame) => ({ title: frame.title, top: parseFloat(frame.style.top), width: parseFloat(frame.style.width), classes: frame.className })),
  );

/** The share of a canvas's pixels that are drawn on, for each canvas. */
const ink = (page) =>
  page.locator("canvas").evaluateAll((all) =>
    all.map((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((value, index) => index % 4 === 3 && value > 0).length / (data.length / 4);
    }),
  );

/** Every section, with all that can be expanded. */
async function tour(page) {
  const seen = {};
  for (const section of await page.locator("nav a").allTextContents()) {
    await open(page, section);
    await page.evaluate(() => {
      for (let round = 0; round < 20; round++) document.querySelector('[aria-expanded="false"]')?.click();
    });
    const text = await page.locator("main").textContent();
    seen[section] = { text, rows: await rows(page), ink: await ink(page), foreign: await page.locator("main :is(img, script, svg, iframe, b)").count() };
  }
  return seen;
}

async function functions(page, query) {
  await open(page, "Functions");
  const seen = { start: await rows(page) };
  await page.getByRole("button", { name: "With callees" }).click();
  seen.sorted = await rows(page);
  await page.getByRole("searchbox").fill(query);
  seen.found = await rows(page);
  await page.locator("button.twist").first().focus();
  await page.keyboard.press("Enter");
  seen.flipped = await rows(page);
  await page.getByText("Columns").click();
  await page.getByLabel("samples", { exact: true }).check();
  await page.getByLabel("Module", { exact: true }).uncheck();
  seen.chosen = await rows(page);
  return seen;
}

async function flame(page, name) {
  await open(page, "Flame graph");
  const seen = { start: await frames(page) };
  await page.locator(`.frame[title*=": ${name} "]`).first().click();
  seen.zoomed = await frames(page);
  await page.keyboard.press("ArrowUp");
  seen.focus = await page.locator(".readout").textContent();
  await page.keyboard.press("Escape");
  seen.reset = await frames(page);
  await page.getByRole("searchbox", { name: "Search" }).fill(name);
  seen.status = await page.getByRole("status").textContent();
  await page.getByLabel("Inverted").check();
  seen.inverted = await frames(page);
  await page.getByRole("searchbox", { name: "Ranks" }).fill("1");
  seen.rank = await frames(page);
  return seen;
}

/** One MPI world, in the heat map and the flame graph. */
async function worlds(page, world) {
  const seen = { overview: await page.locator("main").textContent() };
  await open(page, "MPI");
  await page.getByRole("combobox", { name: "World" }).selectOption(`World ${world}`);
  const { width, height } = await page.locator("canvas").boundingBox();
  await page.locator("canvas").hover({ position: { x: 0.75 * width, y: 0.25 * height } });
  seen.pair = await page.locator(".readout").textContent();
  seen.calls = await page.getByRole("region", { name: "MPI calls" }).textContent();
  await open(page, "Flame graph");
  await page.getByRole("searchbox", { name: "Worlds" }).fill(world);
  const [, value, unit] = /([\d.]+) (m?s): all/.exec((await frames(page))[0].title);
  seen.flame_s = unit === "s" ? Number(value) : value / 1000;
  return seen;
}

async function themes(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const seen = [await background()];
  await page.emulateMedia({ colorScheme: "dark" });
  seen.push(await background());
  await page.getByRole("button", { name: "Light or dark" }).press("Enter");
  return [...seen, await background()];
}

/** The seconds until the first screen, and for the slowest section after it. */
async function timing(page) {
  const seen = { first: await page.evaluate(() => performance.now() / 1000), slowest: 0 };
  for (const section of await page.locator("nav a").allTextContents()) {
    const start = Date.now();
    await open(page, section);
    seen.slowest = Math.max(seen.slowest, (Date.now() - start) / 1000);
  }
  return seen;
}

/** Each shot is `SECTION=PATH`, or `SECTION=PATH=dark`. */
async function screenshots(page, ...shots) {
  for (const [section, path, colorScheme = "light"] of shots.map((shot) => shot.split("="))) {
    await page.emulateMedia({ colorScheme });
    await open(page, section);
    await page.mouse.move(0, 0);
    const height = await page.locator("main > div").evaluate((cards) => cards.getBoundingClientRect().bottom + 8);
    await page.setViewportSize({ width: 1280, height: Math.ceil(Math.max(480, Math.min(height, section === "Overview" ? 1500 : 800))) });
    await settle(page);
    await page.screenshot({ path });
  }
  return shots.length;
}

/** For a page that is one picture. */
async function picture(page, path) {
  await page.locator("pre").screenshot({ path });
  return 1;
}

module.exports = { tour, functions, flame, worlds, themes, timing, screenshots, picture };
