"""The Benchmarks tab: the loader table, the tuner, and comparisons."""

import gradio as gr

from modules.services import Services
from modules.ui.compare_panel import ComparePanel
from modules.ui.frame.regions import Region
from modules.ui.table_panel import TablePanel
from modules.ui.tuning_panel import TuningPanel


class BenchmarksTab:
    def __init__(self, services: Services) -> None:
        self.regions: dict[str, Region] = {}
        with gr.Row(elem_classes="sheet"), gr.Column(min_width=320):
            self._table = TablePanel(services)
            self._tuning = TuningPanel(services)
            self._compare = ComparePanel(services)
        self.regions |= self._table.regions | self._tuning.regions | self._compare.regions

    def connect(self, tab: gr.Tab) -> None:
        self._table.connect(tab)
        self._tuning.connect(tab)
        self._compare.connect(tab)
