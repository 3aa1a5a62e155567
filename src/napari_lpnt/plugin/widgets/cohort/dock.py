"""The DaT cohort dock: cohort, review, train and compare."""

from napari.components import ViewerModel

from napari_lpnt.plugin.widgets.cohort.review import ReviewStep
from napari_lpnt.plugin.widgets.cohort.source import SourceStep
from napari_lpnt.plugin.widgets.cohort.training import CompareStep, TrainStep
from napari_lpnt.plugin.widgets.dock import Dock


class CohortDock(Dock):
    """Builds a normal database, a classifier or a method comparison from an archive or a table."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "cohort", "workflows.spect.comparison")
        self.source_step = SourceStep(self)
        self.review_step = ReviewStep(self, self.source_step)
        self.train_step = TrainStep(self, self.source_step)
        self.compare_step = CompareStep(self, self.source_step)
        self.add_steps(self.source_step, self.review_step, self.train_step, self.compare_step)
        self.train_step.outlier_list.subject_selected.connect(self.review_step.show_subject)
        self.connect_signal(self.source_step.opened, self._update_review_stretch)
        self._update_review_stretch()

    def _update_review_stretch(self) -> None:
        """Give the height that the other steps do not need to the review table, if it has rows."""
        table = self.source_step.table
        has_scans = bool(table and table.has_scans)
        self._step_layout.setStretchFactor(self.review_step, int(has_scans))
        self._step_layout.setStretch(self._step_layout.count() - 1, int(not has_scans))
