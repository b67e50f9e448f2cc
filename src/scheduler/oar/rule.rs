//! The admission rule without which OAR hands out "no GPU" as a GPU.

use super::state::AdmissionRule;

/// The rule's first line, by which it is found again.
pub fn title(gpu_column: &str) -> String {
    format!("# hwmuster: a request for /{gpu_column}= gets only resources that have a GPU")
}

/// `gpu_column` is an identifier, so it is safe in Perl and in SQL.
pub fn text(gpu_column: &str) -> String {
    let body = r#"
for my $alternative (@{$ref_resource_list}) {
    for my $group (@{$alternative->[0]}) {
        next unless grep { lc($_->{resource}) eq 'COLUMN' } @{$group->{resources}};
        my @filters = grep { defined($_) && /\S/ } ($group->{property}, 'COLUMN IS NOT NULL');
        $group->{property} = join(' AND ', map { "($_)" } @filters);
    }
}
"#;
    title(gpu_column) + &body.replace("COLUMN", gpu_column)
}

/// A rule that the administrator has disabled or edited counts too: it is installed once.
pub fn is_installed(rules: &[AdmissionRule], gpu_column: &str) -> bool {
    let title = title(gpu_column);
    rules.iter().any(|rule| rule.text.contains(&title))
}

/// `drain` is only a property. It is a stock rule that keeps jobs off drained rows.
pub fn drain_works(rules: &[AdmissionRule]) -> bool {
    let is_code = |line: &&str| !line.trim_start().starts_with('#');
    rules.iter().any(|rule| rule.enabled && rule.text.lines().filter(is_code).any(|line| line.contains("drain")))
}
