"""The importer's own graph: tensors as layers and operators of the language applied to other tensors."""
