"""Exchange rows between workers, for the steps that look across rows and for the layout of the output.

A pass *scatters* its rows into *chunks*, each sorted into sections. From the chunks' sizes the client cuts *shares*,
and a task of the next pass picks up its share from every chunk. Only the chunks of accepted attempts are read.

Between two legs of a program the rows are always in one order, whatever the shards and the workers. So the rows that
are brought together by key for a step are put back in source order after it, by a second exchange.
"""
