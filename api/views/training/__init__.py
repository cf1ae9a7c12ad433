"""What training and evaluation show. Progress and scores go in; lines and the report come out."""
