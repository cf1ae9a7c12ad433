"""Rules that find the layers which an exporter took apart. Terms in, fewer terms out."""
