"""The formulas of PCA, written against the Array API. Nothing here reads data or picks a device."""
