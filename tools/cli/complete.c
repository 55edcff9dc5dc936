#include "tools/cli/complete.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/dir.h"
#include "tools/client/places.h"
#include "worktree/layout.h"

/* A shell takes these as they are. Anyone may have put another name on the volume. */
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

static bool is_same(const char *one, const char *other)
{
	return one == other || (one && other && strcmp(one, other) == 0);
}

static void offer(const char *partial, const char *word, const char *description)
{
	if (strncmp(word, partial, strlen(partial)) == 0)
		printf("%s%s%s\n", word, description ? "\t" : "", description ? description : "");
}

static DIR *volume_list(const struct args *args, const char *subfolder)
{
	const char *volume = args->options[OPTION_VOLUME], *home = getenv("HOME");
	char path[2 * PATH_MAX];
	struct places places;
	struct fault ignored;

	/* The shell has expanded nothing yet. */
	if (volume && home && strncmp(volume, "~/", 2) == 0) {
		snprintf(path, sizeof(path), "%s%s", home, volume + 1);
		volume = path;
	}
	/* The config folder has no say, so one that is missing must not matter. */
	if (places_find(&places, volume, "/", false, &ignored) < 0)
		return NULL;
	snprintf(path, sizeof(path), "%s/%s", places.volume, subfolder);
	return opendir(path);
}

static bool entry_is_folder(DIR *folder, const struct dirent *entry)
{
	struct stat status;

	if (entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR;
	return fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(status.st_mode);
}

static void offer_names(const struct args *args, const char *partial, const char *subfolder)
{
	AUTO(closedir) DIR *folder = volume_list(args, subfolder);

	for (struct dirent *entry; folder && dir_next(folder, &entry) > 0;) {
		const char *name = entry->d_name;

		if (!strchr("._-", name[0]) && !name[strspn(name, NAME_CHARACTERS)] &&
		    entry_is_folder(folder, entry))
			offer(partial, name, NULL);
	}
}

/* kind is what help calls the value or the operand. */
static void offer_values(const struct args *args, const char *partial, const char *kind)
{
	if (is_same(kind, "ID") || is_same(kind, "[ID]"))
		offer_names(args, partial, ".");
	else if (is_same(kind, "DIR") || is_same(kind, "SOURCE"))
		puts(":folders");
	else if (is_same(kind, "FILE"))
		puts(":files");
}

static void offer_option_values(const struct args *args, const char *partial, const struct option_spec *spec)
{
	if (spec == &option_specs[OPTION_WORKTREE])
		offer_names(args, partial, REPOS_DIR);
	else
		offer_values(args, partial, spec->value);
}

static void offer_options(const struct args *args, const char *partial)
{
	for (int id = 0; id < OPTION_COUNT; id++) {
		const struct option_spec *spec = &option_specs[id];
		size_t size = strlen(spec->name);

		if (id < OPTION_VOLUME && !(args->command && args->command->options[id]))
			continue;
		if (strncmp(partial, spec->name, size) == 0 && partial[size] == '=')
			offer_option_values(args, partial + size + 1, spec);
		else if (!args->options[id] || option_repeats(id))
			offer(partial, spec->name, spec->help);
	}
}

/* A group's commands stand together in the table. */
static void offer_commands(const struct command *commands, const char *partial, const char *group)
{
	for (const struct command *command = commands; command->name; command = command_next(command)) {
		if (is_same(command->group, group))
			offer(partial, command->name, command->summary);
		else if (!group && !is_same(command->group, command[1].group))
			offer(partial, command->group, NULL);
	}
}

static void offer_operand(const struct args *args, const char *partial, size_t index)
{
	const char *kind = index < OPERANDS_MAX ? args->command->operands[index].name : NULL;

	if (is_same(kind, "NAME") && !is_same(args->command->op, "repo.add"))
		offer_names(args, partial, REPOS_DIR);
	else
		offer_values(args, partial, kind);
}

void complete_print(const struct command *commands, const char *partial, char *const *words)
{
	struct args args;
	struct args_end end = args_parse_start(&args, commands, words);

	if (end.is_past_options)
		return;
	if (end.awaits_value)
		offer_option_values(&args, partial, end.awaits_value);
	else if (partial[0] == '-')
		offer_options(&args, partial);
	else if (args.command)
		offer_operand(&args, partial, end.word_count - (args.group ? 2 : 1));
	else if (end.word_count == (args.group ? 1 : 0))
		offer_commands(commands, partial, args.group);
}
