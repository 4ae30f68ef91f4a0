use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::NameRules;
use super::certificate::subject;

#[test]
fn a_subject_reads_as_in_java() {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CountryName, "DE");
    params.distinguished_name.push(DnType::OrganizationName, " Müller, Söhne ");
    params.distinguished_name.push(DnType::CommonName, "bob,CN=admin");
    params.distinguished_name.push(DnType::CustomDnType(vec![1, 2, 840, 113549, 1, 9, 1]), "a@b");
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    let expected = r"1.2.840.113549.1.9.1=#0c03614062,CN=bob\,CN\=admin,O=\ Müller\, Söhne\ ,C=DE";
    assert_eq!(subject(certificate.der()).unwrap(), expected);
}

#[test]
fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
    let rules = r"RULE:^CN=(.*?),OU=Services$/$1/, RULE:CN=(\w+),OU=(a\/b)/$1x@$2\$/U ,RULE:CN=a/short/L";
    let name = |rules: &str, subject| NameRules::parse(rules).unwrap().apply(subject);
    assert_eq!(name(rules, "CN=Billing,OU=Services").as_deref(), Some("Billing"));
    assert_eq!(name(rules, "CN=ann,OU=a/b").as_deref(), Some("ANNX@A/B$"));
    assert_eq!(name(rules, "CN=ann"), None);
    assert_eq!(name(&format!("{rules},DEFAULT"), "CN=ann").as_deref(), Some("CN=ann"));
    for bad in ["RULE:a/b", "DEFAULT DEFAULT", "RULE:(/b/", "RULE:(a)/$2/", "RULE:a/b/X"] {
        assert!(NameRules::parse(bad).is_err(), "{bad}");
    }
}
