"""COCO scoring, by any of three packages that give the same digits."""
