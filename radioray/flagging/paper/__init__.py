"""The liquid state machine of Pritchard et al., "Advancing RFI-Detection in Radio Astronomy with LSMs"."""
