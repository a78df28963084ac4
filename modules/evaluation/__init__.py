"""Work that asks a model many questions: batch jobs and measurements."""
