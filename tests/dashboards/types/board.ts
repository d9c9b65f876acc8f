// Grafana's types, narrowed to what these dashboards hold, so that an unknown or misspelt field is an error too.
import type { Dashboard, DataQuery, FieldConfig, FieldConfigSource, GraphFieldConfig, Panel } from "@grafana/schema";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as Chart } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, which TypeScript does not take for the enum.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

// The package has no type for a Prometheus query, so these four fields are our own reading of one.
type Target = DataQuery & { expr: string; legendFormat: string; instant: boolean; range: boolean };

type PanelOf<Type, Options, Custom> = Omit<Panel, "type" | "options" | "targets" | "fieldConfig"> & {
  type: Type;
  options: Options;
  targets: Target[];
  fieldConfig: Omit<FieldConfigSource, "defaults"> & { defaults: Omit<FieldConfig, "custom"> & { custom?: Custom } };
};

export type Board = Json<
  Omit<Dashboard, "panels"> & { panels: (PanelOf<"stat", Stat, never> | PanelOf<"timeseries", Chart, GraphFieldConfig>)[] }
>;
