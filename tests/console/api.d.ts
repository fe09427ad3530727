// Short names for the types that `npm run types` generates from docs/openapi.json.

import type { components, paths } from "./generated/openapi.js";

type Schemas = components["schemas"];
type Prefix = "/api/v1";
type Method = "get" | "post" | "put" | "patch" | "delete";
type Call<R, M> = `${Prefix}${R & string}` extends infer P extends keyof paths ? paths[P][M & keyof paths[P]] : never;
type Json<T> = T extends { content: { "application/json": infer Content } } ? Content : undefined;
/** In an address everything is text, so a number may stay the text that the user typed. */
type InAddress<T> = [NonNullable<T>] extends [never]
  ? unknown
  : { [K in keyof NonNullable<T>]: NonNullable<T>[K] | (number extends NonNullable<T>[K] ? string : never) };

declare global {
  namespace Api {
    type Route<M extends Method> = {
      [P in keyof paths]: paths[P][M] extends object ? (P extends `${Prefix}${infer R}` ? R : never) : never;
    }[keyof paths];
    type Parameters<R, M> =
      Call<R, M> extends { parameters: { path?: infer Path; query?: infer Query } }
        ? InAddress<Path> & InAddress<Query> & object
        : never;
    type Body<R, M> = Call<R, M> extends { requestBody: infer Request } ? Json<Request> : undefined;
    type Answer<R, M> =
      Call<R, M> extends { responses: infer Responses } ? Json<Responses[(200 | 201 | 204) & keyof Responses]> : never;

    type List<Row> = { items: Row[]; next?: string | null; total: number; is_complete?: boolean };

    type AccessCheck = Schemas["AccessCheck"];
    type Acl = Schemas["Acl"];
    type BackupReport = Schemas["BackupReport"];
    type BadObject = Schemas["BadObject"];
    type BrokerDetail = Schemas["BrokerDetail"];
    type Config = Schemas["ConfigReport"];
    type Decoded = Schemas["Decoded"];
    type Field = Schemas["Field"];
    type GroupDetail = Schemas["GroupDetail"];
    type GroupFate = Schemas["GroupFate"];
    type GroupSummary = Schemas["GroupSummary"];
    type HeldRecords = Schemas["HeldRecords"];
    type Issue = Schemas["Issue"];
    type LagPoint = Schemas["LagPoint"];
    type Letter = Schemas["DeadLetter"];
    type ListedAcl = Schemas["ListedAcl"];
    type ManagedBy = Schemas["ManagedBy"];
    type Member = Schemas["Member"];
    type OffsetReset = Schemas["OffsetReset"];
    type Operation = Schemas["Operation"];
    type Overview = Schemas["Overview"];
    type PartitionReport = Schemas["PartitionReport"];
    type PendingTimer = Schemas["Timer"];
    type PositionReport = Schemas["PositionReport"];
    type Quota = Schemas["Quota"];
    type Record = Schemas["Record"];
    type RestoredTopic = Schemas["RestoredTopic"];
    type Schedule = Schemas["Schedule"];
    type Session = Schemas["Session"];
    type TopicBacklog = Schemas["TopicBacklog"];
    type TopicDetail = Schemas["TopicDetail"];
    type TopicSummary = Schemas["TopicSummary"];
    type TrafficPoint = Schemas["TrafficPoint"];
    type UserReport = Schemas["UserReport"];
  }
}
