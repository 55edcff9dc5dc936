/* Taking credentials out of what is shown or handed to a job. Results are malloc'd, or NULL. */
#pragma once

/*
 * A remote's URL without its user, password, query and fragment. A path stays as it is, and so does
 * USER@HOST:PATH. Of HELPER::ADDRESS, where the address may be anything, only "HELPER::" is left.
 */
char *scrub_url(const char *url);

/* The same for each SCHEME://... within a message. */
char *scrub_text(const char *text);
