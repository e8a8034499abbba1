// dump.mjs KIND [DIR]: prints everything in a store.
import { writeFileSync } from "node:fs";

import { dump, open } from "./support.mjs";

writeFileSync(1, await dump(await open(...process.argv.slice(2))));
