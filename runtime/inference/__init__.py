"""Running and scoring models. A model and its inputs go in; predictions and metrics come out."""
