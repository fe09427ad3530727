// Every address of the console, and its page. A `*` is a name or a number, which the page is given.

import { aclsPage } from "./pages/access/acls.js";
import { checkPage } from "./pages/access/check.js";
import { quotasPage } from "./pages/access/quotas.js";
import { usersPage } from "./pages/access/users.js";
import { backupPage } from "./pages/backup/status.js";
import { brokerPage, brokersPage } from "./pages/brokers.js";
import { backlogPage } from "./pages/group/backlog.js";
import { groupConfigsPage } from "./pages/group/configs.js";
import { deadLettersPage } from "./pages/group/dead-letters.js";
import { membersPage } from "./pages/group/members.js";
import { positionsPage } from "./pages/group/partitions.js";
import { rewindPage } from "./pages/group/rewind.js";
import { groupsPage, queuesPage } from "./pages/groups.js";
import { newTopicPage } from "./pages/new-topic.js";
import { overviewPage } from "./pages/overview.js";
import { timersPage } from "./pages/timers.js";
import { topicConfigsPage } from "./pages/topic/configs.js";
import { partitionsPage } from "./pages/topic/partitions.js";
import { producePage } from "./pages/topic/produce.js";
import { readersPage } from "./pages/topic/readers.js";
import { recordPage } from "./pages/topic/record.js";
import { recordsPage, topicPage } from "./pages/topic/records.js";
import { topicTimersPage } from "./pages/topic/timers.js";
import { filterPage, newViewPage } from "./pages/topic/view.js";
import { topicsPage } from "./pages/topics.js";

/** @type {Record<string, import("./lib/router.js").Page>} */
export const routes = {
  "/": overviewPage,
  "/brokers": brokersPage,
  "/brokers/*": brokerPage,
  "/topics": topicsPage,
  "/new-topic": newTopicPage,
  "/topics/*": topicPage,
  "/topics/*/records": recordsPage,
  "/topics/*/records/*/*": recordPage,
  "/topics/*/produce": producePage,
  "/topics/*/partitions": partitionsPage,
  "/topics/*/groups": readersPage,
  "/topics/*/timers": topicTimersPage,
  "/topics/*/configs": topicConfigsPage,
  "/topics/*/filter": filterPage,
  "/topics/*/new-view": newViewPage,
  "/groups": groupsPage,
  "/groups/*": backlogPage,
  "/groups/*/members": membersPage,
  "/groups/*/partitions": positionsPage,
  "/groups/*/dead-letters": deadLettersPage,
  "/groups/*/rewind": rewindPage,
  "/groups/*/configs": groupConfigsPage,
  "/queues": queuesPage,
  "/timers": timersPage,
  "/backup": backupPage,
  "/access/users": usersPage,
  "/access/acls": aclsPage,
  "/access/quotas": quotasPage,
  "/access/check": checkPage,
};
